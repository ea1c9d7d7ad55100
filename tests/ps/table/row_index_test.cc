#include "ps/table/row_index.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "core/placement.h"

namespace tensorkeep::ps {
namespace {

// Ids of one partition, so that few are enough to overflow buckets and to grow it often.
std::vector<int64_t> IdsOfPartitionOfZero(size_t count) {
  std::vector<int64_t> ids;
  for (int64_t id = 0; ids.size() < count; ++id) {
    if (PartitionOfHash(HashId(id)) == PartitionOfHash(HashId(0))) ids.push_back(id);
  }
  return ids;
}

TEST(RowIndex, AgreesWithAMapUnderChurn) {
  const std::vector<int64_t> all_ids = IdsOfPartitionOfZero(3000);
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937_64 random(seed);
    const auto ids = std::span(all_ids).first(std::min<size_t>(4 << seed, all_ids.size()));
    BucketPool pool;
    RowIndex index(pool);
    std::map<int64_t, RowNumber> expected;
    const auto expected_row = [&](int64_t id) {
      return expected.contains(id) ? expected[id] : RowIndex::kAbsent;
    };
    for (RowNumber step = 0; step < 6000; ++step) {
      const RowIndex::Entry entry{ids[random() % ids.size()], step};
      if (random() % 3 == 0) {
        ASSERT_EQ(index.Erase(entry.id), expected_row(entry.id));
        expected.erase(entry.id);
      } else if (expected.emplace(entry.id, entry.row).second) {
        index.Insert({&entry, 1});
      }
      if (step % 300 != 0) continue;
      index.Shrink();
      std::vector<RowNumber> rows(ids.size());
      index.Find(ids, rows);
      for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(rows[i], expected_row(ids[i]));
      ASSERT_EQ(index.size(), expected.size());
      ASSERT_EQ(index.EntriesOf(PartitionOfHash(HashId(0))).size(), expected.size());
    }
  }
}

TEST(RowIndex, KnowsEachPartitionsRowsBeforeAndAfterItSplits) {
  BucketPool pool;
  RowIndex index(pool);
  std::map<int32_t, size_t> expected;
  for (RowNumber row = 0; row < 600; ++row) {
    const RowIndex::Entry entry = {row, row};
    index.Insert({&entry, 1});
    const int32_t partition = checkpoint::PartitionOfRow(entry.id);
    ASSERT_EQ(index.EntriesOf(partition).size(), ++expected[partition]);
    ASSERT_EQ(index.UsedPartitions().count(), expected.size());
    ASSERT_EQ(index.FindOne(row / 2), row / 2);
  }
}

TEST(RowIndex, GrowthLeavesLittleBehindAndDestructionNothing) {
  constexpr RowNumber kRows = 1'000'000;
  BucketPool pool;
  {
    RowIndex index(pool);
    std::vector<RowIndex::Entry> entries(kRows);
    for (RowNumber row = 0; row < kRows; ++row) entries[row] = {row, row};
    index.InsertInParallel(entries);
    EXPECT_EQ(index.size(), kRows);
    const std::vector<int64_t> ids = {0, 12345, kRows - 1, kRows};
    std::vector<RowNumber> rows(ids.size());
    index.Find(ids, rows);
    EXPECT_EQ(rows, (std::vector<RowNumber>{0, 12345, kRows - 1, RowIndex::kAbsent}));
    EXPECT_LE(pool.mapped_bytes(), size_t{44} * kRows);
    const size_t full = pool.mapped_bytes();
    for (RowNumber row = kRows / 10; row < kRows; ++row) index.Erase(row);
    index.Shrink();
    EXPECT_LT(pool.mapped_bytes(), full / 2);
    EXPECT_EQ(index.FindOne(12345), 12345);
  }
  EXPECT_EQ(pool.mapped_bytes(), 0);
}

TEST(BucketPool, ReusedBlocksAreZeroed) {
  BucketPool pool;
  const BucketPool::Buckets keeps_the_page = pool.Allocate(128);
  BucketPool::Buckets first = pool.Allocate(128);
  auto* const bytes = static_cast<char*>(first.get());
  std::fill_n(bytes, 128, 1);
  first.reset();
  const BucketPool::Buckets second = pool.Allocate(128);
  ASSERT_EQ(second.get(), bytes);
  EXPECT_EQ(std::count(bytes, bytes + 128, 0), 128);
}

}  // namespace
}  // namespace tensorkeep::ps
