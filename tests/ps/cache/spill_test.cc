#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <numeric>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "ps/cache/cache_budget.h"
#include "tests/ps/logged_job.h"
#include "tests/ps/shard_fixture.h"
#include "tests/support/scratch_dir.h"

namespace tensorkeep::ps {
namespace {

Floats ReadAll(Shard& shard, const std::string& table, Ids ids, ReadAt at = {}) {
  const ReadBlocks wanted = {table, base::Bytes::Own(std::move(ids))};
  return Pull(shard.versions(), {&wanted, 1}, at, Later())
      .value()
      .blocks[0]
      .values.ToVector<float>();
}

Ids IdsBelow(int64_t end) {
  Ids ids(end);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

// One job that spills, beside one that does not. Both get the same calls.
class SpillModelTest : public testing::TestWithParam<std::tuple<bool, uint64_t>> {
 protected:
  static constexpr int64_t kIds = 4000;

  void SetUp() override {
    const auto [bounded, cache_bytes] = GetParam();
    tensors_ = {TensorSpec::Dense("dense", {3}, kSubtract),
                TensorSpec::Table("plain", 5, DefaultOptimizer(OptimizerKind::kAdam, 0.1)),
                TensorSpec::Table("short", 3, DefaultOptimizer(OptimizerKind::kAdagrad, 0.1))};
    tensors_[2].storage = Precision::kBfloat16;
    if (bounded) {
      tensors_[1].retention = {.evict_after = 25};
      tensors_[2].retention = {.admit_after = 2, .max_rows = 1024, .max_counters = 1024};
    }
    spilling_.Spill(spill_.path(), cache_bytes);
    for (LoggedJob* job : {&plain_, &spilling_}) {
      job->id_range = kIds;
      job->rows_in_a_push = 160;
      ASSERT_OK(job->Start());
      for (const TensorSpec& spec : tensors_) ASSERT_OK(job->Declare(spec));
    }
  }

  void Step(LoggedJob& job, uint64_t seed) {
    std::mt19937_64 random(seed);
    const StepSlot slot = {.step = job[0].version(), .slot_count = 1, .records = 1};
    ASSERT_OK(job.Send(job.RandomPush(slot, tensors_, random)));
  }

  std::string Observe(LoggedJob& job) {
    std::string seen = job.State();
    const Version before = job[0].version() - 1;
    for (const TensorSpec& table : std::span(tensors_).subspan(1)) {
      const Floats weights = ReadAll(job[0], table.name, IdsBelow(kIds), ReadAt::Fixed(before));
      seen.append(reinterpret_cast<const char*>(weights.data()), weights.size() * sizeof(float));
      const ScanPage page = Scan(job[0].versions(), table.name, {}, kIds, {}, Later()).value();
      seen += page.rows.ids.ToString() + page.rows.values.ToString();
      const SearchQuery query = {Floats(table.elements(), -1), 20};
      const SearchResult nearest =
          Search(job[0].versions(), table.name, std::nullopt, query, ReadAt::Fixed(before), Later())
              .value();
      for (const Neighbour& found : nearest.neighbours[0]) absl::StrAppend(&seen, " ", found.id);
    }
    return seen;
  }

  const ScratchDir spill_;
  std::vector<TensorSpec> tensors_;
  LoggedJob plain_{Mode::kSync, 1};
  LoggedJob spilling_{Mode::kSync, 1};
};

TEST_P(SpillModelTest, NothingDiffersThroughSavesAndRestarts) {
  using Outcome = LoggedJob::Outcome;
  std::mt19937_64 random(GTEST_FLAG_GET(random_seed));
  int increments = 0;
  for (int round = 0; round < 24; ++round) {
    const uint64_t seed = random();
    const uint64_t steps = round == 0 ? 40 : 1 + (random() % 2);
    const Outcome outcome = round % 5 == 3 ? Outcome::kDropped : Outcome::kCommitted;
    const bool restarts = round % 8 == 7;
    const Version saved = plain_[0].version() + static_cast<Version>(steps);
    for (LoggedJob* job : {&plain_, &spilling_}) {
      for (uint64_t step = 0; step < steps; ++step) Step(*job, seed + step);
      job->while_frozen = [&] { Step(*job, seed - 1); };
      ASSERT_OK(job->Checkpoint(outcome));
      if (restarts) {
        ASSERT_OK(job->Restart(0));
      }
    }
    if (round % 4 == 3) {
      ASSERT_TRUE(Observe(spilling_) == Observe(plain_)) << round;
    }
    if (outcome == Outcome::kDropped) continue;
    ASSERT_TRUE(BlocksOf(spilling_.store, saved) == BlocksOf(plain_.store, saved)) << round;
    increments += spilling_.store.ReadManifest(saved).value().full() ? 0 : 1;
  }
  EXPECT_GT(increments, 3);
  EXPECT_GT(spilling_[0].Stats().tensors[1].cold_blocks, 500);
}

INSTANTIATE_TEST_SUITE_P(Each, SpillModelTest,
                         testing::Combine(testing::Bool(), testing::Values(300, 60'000)));

class SpillTest : public testing::Test {
 protected:
  static constexpr int64_t kWidth = 64;
  static constexpr int64_t kRows = 40'000;  // Several stripes.
  static constexpr int64_t kCachedRows = 1000;

  void SetUp() override {
    job_.Spill(spill_.path(), kCachedRows * ((kWidth * sizeof(float)) + 16));
    ASSERT_OK(job_.Start());
    ASSERT_OK(job_.Declare(TensorSpec::Table("t", kWidth, kSubtract)));
  }

  void Subtract(Ids ids) {
    Floats ones(ids.size() * kWidth, 1);
    const StepSlot slot = {.step = job_[0].version(), .slot_count = 1, .records = 1};
    ASSERT_OK(job_.Send({Push{slot, std::nullopt, {Gradient(std::move(ids), std::move(ones))}}}));
  }

  void Fill() {
    const Ids ids = IdsBelow(kRows);
    for (auto next = ids.begin(); next != ids.end(); next += 500) Subtract({next, next + 500});
    disk().AwaitWrites();
  }

  spill::Disk& disk() { return job_[0].model().catalog().cache_budget()->disk(); }

  const ScratchDir spill_;
  LoggedJob job_{Mode::kSync, 1};
};

TEST_F(SpillTest, FrequentRowsOutlastScansAndRareWrites) {
  const Ids hot = IdsBelow(kCachedRows / 2);
  for (int step = 0; step < 200; ++step) Subtract(hot);
  Fill();
  ReadAll(job_[0], "t", IdsBelow(kRows));
  const ShardStats before = job_[0].Stats();
  EXPECT_GE(before.tensors[0].cold_blocks, kRows - kCachedRows);
  EXPECT_THAT(ReadAll(job_[0], "t", hot), testing::Each(-201));
  EXPECT_EQ(job_[0].Stats().spill->misses, before.spill->misses);
}

TEST_F(SpillTest, ANarrowRowOutlastsAWideOneThatIsPushedMoreOften) {
  ASSERT_OK(job_.Declare(TensorSpec::Table("narrow", 1, kSubtract)));
  const Ids ids = IdsBelow(2 * kCachedRows);
  for (int step = 0; step < 2; ++step) {
    Operation gradient = Gradient(ids, Floats(ids.size(), 1));
    gradient.tensor = "narrow";
    const StepSlot slot = {.step = job_[0].version(), .slot_count = 1, .records = 1};
    ASSERT_OK(job_.Send({Push{slot, std::nullopt, {gradient}}}));
  }
  for (int step = 0; step < 6; ++step) Subtract(ids);
  const uint64_t misses = job_[0].Stats().spill->misses;
  EXPECT_THAT(ReadAll(job_[0], "narrow", ids), testing::Each(-2));
  EXPECT_EQ(job_[0].Stats().spill->misses, misses);
}

TEST_F(SpillTest, ALookAheadLeavesThePullNothingToRead) {
  Fill();
  const Ids ids = IdsBelow(2000);
  const ReadBlocks wanted = {"t", base::Bytes::Own(Ids(ids))};
  ASSERT_TRUE(job_[0].versions().FetchColdRows({&wanted, 1}, {}, /*waits=*/false));
  ReadAll(job_[0], "t", ids);
  ReadAll(job_[0], "t", ids);
  EXPECT_LE(job_[0].Stats().spill->reads, kRows + ids.size());
}

TEST_F(SpillTest, ARestartedShardLoadsNoRowAndTakesWritesWhileItCopies) {
  Fill();
  ASSERT_OK(job_.Checkpoint());
  ASSERT_OK(job_.Restart(0));
  EXPECT_EQ(job_[0].Stats().tensors[0].cold_blocks, kRows);
  Fill();
  EXPECT_THAT(ReadAll(job_[0], "t", IdsBelow(kRows)), testing::Each(-2));
  EXPECT_EQ(job_[0].Stats().tensors[0].blocks, kRows);
}

TEST_F(SpillTest, AShardLeavesNothingBehind) {
  Fill();
  job_.Kill();
  EXPECT_TRUE(std::filesystem::is_empty(spill_.path()));
}

}  // namespace
}  // namespace tensorkeep::ps
