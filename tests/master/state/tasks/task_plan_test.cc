#include "master/state/tasks/task_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <tuple>
#include <vector>

#include "core/push_id.h"

namespace tensorkeep::master {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::Pair;

constexpr TaskKind kTraining = TaskKind::kTraining;

std::vector<Task> AllTasks(const TaskPlan& plan, TaskKind kind) {
  std::vector<Task> tasks(plan.task_count(kind));
  for (int64_t i = 0; i < std::ssize(tasks); ++i) {
    tasks[i] = plan.TaskAt({kind, i, plan.last_version()});
  }
  return tasks;
}

TEST(TaskPlanTest, StepsRunAcrossEpochsAndTheLastMayBeShort) {
  const TaskPlan plan(Mode::kSync, {.batch_size = 10, .batches_per_step = 4, .epochs = 2}, 25, 0);
  std::vector<std::tuple<int64_t, int64_t, Version, int32_t, int32_t>> tasks;
  for (const Task& task : AllTasks(plan, kTraining)) {
    const StepSlot slot = std::get<StepSlot>(task.work);
    tasks.emplace_back(task.epoch, task.first_batch, slot.step, slot.slot, slot.slot_count);
  }
  EXPECT_THAT(tasks, ElementsAre(FieldsAre(0, 0, 0, 0, 4), FieldsAre(0, 1, 0, 1, 4),
                                 FieldsAre(0, 2, 0, 2, 4), FieldsAre(1, 0, 0, 3, 4),
                                 FieldsAre(1, 1, 1, 0, 2), FieldsAre(1, 2, 1, 1, 2)));
  EXPECT_EQ(plan.last_version(), 2);
}

TEST(TaskPlanTest, AsyncTasksCoverEachEpochOnceOnStreamsOfTheirOwn) {
  for (const int64_t batches : {1, 31, 64, 1001, 100'003}) {
    SCOPED_TRACE(batches);
    const TaskPlan plan(Mode::kAsync, {.batch_size = 7, .epochs = 3}, batches * 7 - 6, 0);
    int64_t covered = 0;
    std::set<StreamId> streams;
    for (const Task& task : AllTasks(plan, kTraining)) {
      ASSERT_EQ(task.epoch * batches + task.first_batch, covered);
      ASSERT_LE(task.first_batch + task.batch_count, batches);
      ASSERT_TRUE(streams.insert(std::get<StreamId>(task.work)).second);
      covered += task.batch_count;
    }
    EXPECT_EQ(covered, 3 * batches);
    EXPECT_EQ(plan.last_version(), covered);
  }
}

TEST(TaskPlanTest, EachSeedAndEpochShufflesDifferently) {
  std::set<uint64_t> shuffles;
  for (const uint64_t seed : {0, 1, 2}) {
    const TaskPlan plan(Mode::kSync, {.batch_size = 1, .epochs = 3, .seed = seed}, 5, 0);
    for (const Task& task : AllTasks(plan, kTraining)) shuffles.insert(task.shuffle_seed.value());
  }
  EXPECT_EQ(shuffles.size(), 9);
}

TEST(TaskPlanTest, EvaluationReadsTheFinalVersionUnshuffled) {
  const TaskPlan plan(Mode::kSync, {.batch_size = 1, .batches_per_step = 1, .epochs = 3}, 5,
                      2 * kEvaluationBatchSize + 1);
  const std::vector<Task> tasks = AllTasks(plan, TaskKind::kEvaluation);
  ASSERT_EQ(tasks.size(), 3);
  EXPECT_THAT(std::get<ReadAt>(tasks[2].work), FieldsAre(ReadAt::Kind::kFixed, 15));
  EXPECT_EQ(tasks[2].shuffle_seed, std::nullopt);
}

TEST(TaskPlanTest, BusyWorkersAreBoundedByTheStepAndByTheData) {
  const Schedule schedule = {.batch_size = 10, .batches_per_step = 4, .epochs = 1};
  EXPECT_EQ(TaskPlan(Mode::kSync, schedule, 1000, 0).max_busy_workers(), 4);
  EXPECT_EQ(TaskPlan(Mode::kSync, schedule, 20, 0).max_busy_workers(), 2);
  EXPECT_EQ(TaskPlan(Mode::kAsync, schedule, 70, 0).max_busy_workers(), 7);
}

TEST(TaskPlanTest, LaterRunGoesOnFromItsFirstVersionWithStreamsAndShufflesOfItsOwn) {
  const Schedule first = {.batch_size = 10, .batches_per_step = 2, .epochs = 2};
  Schedule second = first;
  second.run = 2;
  second.first_version = 7;
  const TaskPlan sync(Mode::kSync, second, 25, 0);
  EXPECT_EQ(std::get<StepSlot>(sync.TaskAt({kTraining, 3}).work).step, 8);
  EXPECT_EQ(sync.last_version(), 10);
  EXPECT_EQ(sync.RecordsAt(9), 35);
  EXPECT_THAT(sync.FinishedAt(9, {}), ElementsAre(Pair(0, 4)));

  const Task earlier = TaskPlan(Mode::kAsync, first, 25, 0).TaskAt({kTraining, 0});
  const Task later = TaskPlan(Mode::kAsync, second, 25, 0).TaskAt({kTraining, 0});
  EXPECT_NE(std::get<StreamId>(earlier.work), std::get<StreamId>(later.work));
  EXPECT_NE(earlier.shuffle_seed, later.shuffle_seed);
}

TEST(TaskPlanTest, FinishedAsyncTasksAreTheRunsOwnClosedStreams) {
  const TaskPlan plan(Mode::kAsync, {.batch_size = 1, .epochs = 1, .run = 2}, 9, 0);
  const std::map<StreamId, StreamId> closed = {{TaskStream(1, 0), TaskStream(1, 8)},
                                               {TaskStream(2, 0), TaskStream(2, 2)},
                                               {TaskStream(2, 5), TaskStream(2, 5)},
                                               {LeasedStream(0), LeasedStream(3)}};
  EXPECT_THAT(plan.FinishedAt(5, closed), ElementsAre(Pair(0, 3), Pair(5, 6)));
  EXPECT_THAT(plan.FinishedAt(9, closed), ElementsAre(Pair(0, 3), Pair(5, 6)));
}

}  // namespace
}  // namespace tensorkeep::master
