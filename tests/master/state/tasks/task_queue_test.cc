#include "master/state/tasks/task_queue.h"

#include <gtest/gtest.h>

namespace tensorkeep::master {
namespace {

TEST(TaskQueueTest, OldestWaitsForTheSlowestLease) {
  TaskQueue queue(2);
  ASSERT_TRUE(queue.Lease(7, 2));
  EXPECT_FALSE(queue.Lease(8, 1));
  ASSERT_TRUE(queue.Lease(8, 2));
  EXPECT_FALSE(queue.Lease(9, 100));
  queue.Finish(8);
  EXPECT_EQ(queue.TaskOf(7), queue.oldest());
  EXPECT_FALSE(queue.finished());
  queue.Finish(7);
  EXPECT_TRUE(queue.finished());
}

TEST(TaskQueueTest, StartedAndReturnedTasksGoOutLowestFirstWhateverTheLimit) {
  TaskQueue queue(9, {.finished = {{0, 1}, {2, 3}}, .started = 4});
  ASSERT_TRUE(queue.Lease(7, 0));
  queue.Return(7);
  ASSERT_TRUE(queue.Lease(8, 0));
  ASSERT_TRUE(queue.Lease(9, 0));
  EXPECT_FALSE(queue.Lease(7, 0));
  EXPECT_EQ(queue.TaskOf(8), 1);
  EXPECT_EQ(queue.TaskOf(9), 3);
}

}  // namespace
}  // namespace tensorkeep::master
