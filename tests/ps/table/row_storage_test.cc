#include <algorithm>
#include <fstream>
#include <numeric>

#include "core/precision.h"
#include "ps/recovery/loading.h"
#include "ps/table/table.h"
#include "tests/ps/logged_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

// An odd width, so that the weights do not fill their last float.
constexpr size_t kStoredWidth = 21;

std::vector<int64_t> IdsFrom(int64_t first, size_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

std::vector<float> WeightsIn(const Table& table, const std::vector<int64_t>& ids) {
  std::vector<float> weights(table.layout().TotalWidth(ids));
  table.Read(ids, weights);
  return weights;
}

BlockBatch BatchOf(const std::vector<int64_t>& ids, float value, size_t width = kStoredWidth) {
  return {ids, base::Bytes::Own(std::vector(ids.size() * width, value))};
}

std::vector<float> Nearest(Precision storage, std::vector<float> values) {
  std::vector<std::byte> stored(values.size() * BytesPerValue(storage));
  Narrow(storage, values, stored.data());
  Widen(storage, stored.data(), values);
  return values;
}

TensorSpec StoredAs(Precision storage, const std::string& name = "t") {
  TensorSpec spec = TensorSpec::Table(name, kStoredWidth, DefaultOptimizer(OptimizerKind::kAdagrad),
                                      InitializerSpec::Uniform(-1, 1));
  spec.storage = storage;
  return spec;
}

class RowStorage : public testing::TestWithParam<Precision> {
 protected:
  void Train(LoggedJob& job, const TensorSpec& spec, int steps) {
    for (int i = 0; i < steps; ++i) {
      ASSERT_OK(job.Send(job.RandomPush(StepSlot{job[0].version()}, {spec}, random_)));
    }
  }

  const TensorSpec spec_ = StoredAs(GetParam());
  BucketPool pool_;
  std::mt19937_64 random_{3};
};

INSTANTIATE_TEST_SUITE_P(, RowStorage, testing::Values(Precision::kBfloat16, Precision::kFloat16),
                         [](const auto& test) { return PrecisionName(test.param); });

TEST_P(RowStorage, FirstValuesAndAssignmentsRoundToNearest) {
  const std::vector<int64_t> ids = IdsFrom(0, 50);
  const std::vector<float> exact = WeightsIn(Table(StoredAs(Precision::kFloat32), 1, pool_), ids);
  Table table(spec_, 1, pool_);
  EXPECT_EQ(WeightsIn(table, ids), Nearest(GetParam(), exact));
  table.Step(BatchOf(ids, 0), 0.1);
  EXPECT_EQ(WeightsIn(table, ids), Nearest(GetParam(), exact));
  table.Assign(BatchOf(ids, 0.3F));
  EXPECT_THAT(WeightsIn(table, ids), testing::Each(Nearest(GetParam(), {0.3F})[0]));
}

TEST_P(RowStorage, RoundingDependsOnTheSeedTheNameAndTheIdButNotOnTheBatch) {
  const std::vector<int64_t> ids = IdsFrom(0, 3000);
  const auto train = [&](const std::string& name, uint64_t seed,
                         const std::vector<int64_t>& batch) {
    Table table(StoredAs(GetParam(), name), seed, pool_);
    table.Assign(BatchOf(batch, 1));
    table.Step(BatchOf(batch, 1), 0.2);
    return WeightsIn(table, {2000, 2999});
  };
  const std::vector<float> rows = train("t", 1, ids);
  EXPECT_EQ(train("t", 1, {2999, 2000}), rows);
  EXPECT_NE(train("t", 2, ids), rows);
  EXPECT_NE(train("u", 1, ids), rows);
  EXPECT_FALSE(std::equal(&rows[0], &rows[kStoredWidth], &rows[kStoredWidth]));
}

TEST_P(RowStorage, ShardCountReplayAndRestoreChangeNoBit) {
  LoggedJob one(Mode::kSync, 1), three(Mode::kSync, 3);
  for (LoggedJob* job : {&one, &three}) {
    ASSERT_OK(job->Start());
    ASSERT_OK(job->Declare(spec_));
  }
  for (int64_t step = 0; step < 30; ++step) {
    const BlockBatch batch = BatchOf(IdsFrom(step, 40), 0.1F + static_cast<float>(step));
    for (LoggedJob* job : {&one, &three}) {
      for (int32_t shard = 0; shard < job->size(); ++shard) {
        std::vector<int64_t> ids = batch.ids;
        std::erase_if(ids, [&](int64_t id) { return ShardOfId(id, job->size()) != shard; });
        const Operation gradient{OperationKind::kGradient, "t", base::Bytes::Own(ids),
                                 batch.values.Slice(0, ids.size() * kStoredWidth * sizeof(float))};
        ASSERT_OK(
            (*job)[shard].pushes().Accept({StepSlot{step}, std::nullopt, {gradient}}, Later()));
      }
    }
    if (step % 10 == 5) {
      ASSERT_OK(three.Checkpoint());
    }
    if (step % 4 == 3) {
      ASSERT_OK(three.Restart(step % 3));
    }
    ASSERT_EQ(three.Digest(), one.Digest()) << "step " << step;
  }
}

TEST_P(RowStorage, AFrozenTableGivesItsOldRowsAsFloat32Blocks) {
  Table table(spec_, 1, pool_);
  table.Step(BatchOf(IdsFrom(0, 100), 3), 0.1);
  const std::vector<float> frozen = WeightsIn(table, IdsFrom(0, 100));
  FreezeBudget budget;
  table.Freeze(/*full=*/true, budget);
  table.Step(BatchOf(IdsFrom(50, 100), 3), 0.1);
  table.Delete(IdsFrom(40, 20));
  size_t count = 0;
  FrozenBlocks blocks;
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    table.TakeFrozen(partition, blocks);
    for (const auto& [id, offset, size] : blocks.entries) {
      std::vector<float> expected(2 * kStoredWidth, 9);
      std::copy_n(&frozen.at(id * kStoredWidth), kStoredWidth, expected.begin());
      ASSERT_THAT(expected, testing::ElementsAreArray(&blocks.values[offset], size));
      ++count;
    }
  }
  table.Thaw(/*saved=*/true);
  EXPECT_EQ(count, 100);
}

TEST_P(RowStorage, ACheckpointReadsAsTheLiveTableAndWarmStartsAnyStorage) {
  const std::vector<int64_t> ids = IdsFrom(0, 30);  // Some have no row.
  for (const auto& [from, to] :
       {std::pair(Precision::kFloat32, GetParam()), std::pair(GetParam(), GetParam()),
        std::pair(GetParam(), Precision::kFloat32)}) {
    LoggedJob job(Mode::kSync, 1);
    ASSERT_OK(job.Start());
    ASSERT_OK(job.Declare(StoredAs(from)));
    Train(job, StoredAs(from), 5);
    ASSERT_OK(job.Checkpoint());
    ASSERT_OK_AND_ASSIGN(const auto reader, checkpoint::CheckpointReader::Open(job.store, 5));
    EXPECT_EQ(reader->manifest().tensors[0].spec.storage, from);
    std::vector<float> saved(ids.size() * kStoredWidth);
    ASSERT_OK(reader->ReadWeights("t", ids, saved));
    const ReadBlocks wanted{.tensor = "t", .ids = base::Bytes::Own(ids)};
    ASSERT_OK_AND_ASSIGN(const PullResult live,
                         ps::Pull(job[0].versions(), {&wanted, 1}, {}, Later()));
    EXPECT_EQ(live.blocks[0].values.ToVector<float>(), saved);

    Table table(StoredAs(to), job.options.settings.seed, pool_);
    ASSERT_TRUE(LoadWeights(*reader, table, 0, 1).value());
    const std::vector<int64_t> existing = table.Existing(ids);
    ASSERT_GT(existing.size(), 5);
    saved.resize(existing.size() * kStoredWidth);
    ASSERT_OK(reader->ReadWeights("t", existing, saved));
    EXPECT_EQ(WeightsIn(table, existing), Nearest(to, saved));
  }
}

TEST_P(RowStorage, RowsTakeHalfTheMemory) {
  constexpr size_t kWidth = 1024;
  const auto resident_pages = [] {
    double mapped = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident;
    return resident;
  };
  const auto pages_of_table = [&](Precision storage) {
    TensorSpec spec = TensorSpec::Table("t", kWidth, DefaultOptimizer(OptimizerKind::kSgd));
    spec.storage = storage;
    auto table = std::make_unique<Table>(spec, 1, pool_);
    EXPECT_EQ(table->block_memory(), kWidth * BytesPerValue(storage));
    const std::vector<float> blocks(64 * kWidth, 1);
    for (int64_t first = 0; first < 16384; first += 64) table->Load(IdsFrom(first, 64), blocks);
    const double with_table = resident_pages();
    table.reset();
    return with_table - resident_pages();
  };
  EXPECT_NEAR(pages_of_table(GetParam()) / pages_of_table(Precision::kFloat32), 0.55, 0.1);
}

}  // namespace
}  // namespace tensorkeep::ps
