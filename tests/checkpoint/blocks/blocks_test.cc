#include <algorithm>
#include <limits>
#include <random>
#include <thread>

#include "checkpoint/blocks/block.h"
#include "checkpoint/blocks/reader.h"
#include "checkpoint/store/verify.h"
#include "core/initializer.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/checkpoint/test_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

constexpr int64_t kMinId = std::numeric_limits<int64_t>::min();
constexpr int64_t kMaxId = std::numeric_limits<int64_t>::max();

Blocks Only(Blocks blocks, const std::string& tensor) {
  std::erase_if(blocks, [&](const auto& block) { return std::get<1>(block.first) != tensor; });
  return blocks;
}

Blocks LookUp(const CheckpointReader& reader, const std::string& tensor,
              const std::vector<int64_t>& ids) {
  Blocks blocks;
  EXPECT_OK(reader.Lookup(tensor, ids, [&](size_t i, BlockBytes bytes) {
    blocks[{PartitionOfRow(ids[i]), tensor, ids[i]}] = ToFloats(bytes);
  }));
  return blocks;
}

Blocks Walk(const CheckpointReader& reader, const std::string& tensor) {
  Blocks blocks;
  for (int32_t partition = kDensePartition; partition < kPartitionCount; ++partition) {
    BlockCursor cursor(reader, tensor, partition, /*buffer_bytes=*/1);
    EXPECT_OK(cursor.Seek());
    while (cursor.valid()) {
      blocks[{partition, tensor, cursor.id()}] = ToFloats(cursor.bytes());
      EXPECT_OK(cursor.Next());
    }
  }
  return blocks;
}

class Saving : public testing::Test {
 protected:
  static absl::Status PutSlice(ShardWriter::Part& part, int64_t id) {
    const float value = 1;
    return part.Put(kDensePartition, "w", id, std::as_bytes(std::span(&value, 1)));
  }

  FaultFileSystem fs_;
  const CheckpointStore store_{"/job", fs_};
};

TEST_F(Saving, BasePlusIncrementsEqualsAFullSave) {
  constexpr uint64_t kSeed = 20240611;
  SCOPED_TRACE(absl::StrCat("seed ", kSeed));
  std::mt19937_64 random(kSeed);
  std::vector<int64_t> ids = {0, -1, kMinId, kMaxId};
  while (ids.size() < 150) ids.push_back(static_cast<int64_t>(random()));
  TestJob job(store_, 3);
  for (const int64_t id : ids) job.Set("users", id, 0);
  ASSERT_OK(job.SaveAndCommit(0));
  std::vector<Blocks> states = {job.blocks()};
  uint64_t merged_bytes = 0;
  for (Version version = 1; version <= 40; ++version) {
    for (uint64_t left = random() % 40; left > 0; --left) {
      const std::string table = random() % 2 == 0 ? "users" : "items";
      const int64_t id = ids[random() % ids.size()];
      random() % 3 == 0 ? job.Erase(table, id) : job.Set(table, id, random() % 1000);
    }
    if (random() % 2 == 0) job.Set("bias", 0, static_cast<float>(version));
    ASSERT_OK(job.SaveAndCommit(version, SaveKind::kIncremental));
    states.push_back(job.blocks());
    merged_bytes += store_.ReadManifest(version)->merged_bytes();
  }
  ASSERT_OK(job.SaveAndCommit(41, SaveKind::kFull));
  states.push_back(job.blocks());
  EXPECT_GT(merged_bytes, 0);
  for (Version version = 0; version <= 41; ++version) {
    SCOPED_TRACE(version);
    ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(store_, version));
    ASSERT_EQ(ReadBlocks(*reader).value(), states[version]);
    ASSERT_EQ(LookUp(*reader, "users", ids), Only(states[version], "users"));
    if (version % 10 == 0) {
      ASSERT_EQ(Walk(*reader, "items"), Only(states[version], "items"));
    }
  }
}

TEST_F(Saving, DiskUseStaysWithinTwoFullSizesOfWhatIsKept) {
  constexpr int64_t kBlocks = 256;
  for (const int64_t keep : {1, 3}) {
    FaultFileSystem fs;
    const CheckpointStore store("/job", fs);
    ShardWriter writer(store, 0);
    const std::vector<std::byte> block(8192);  // Large, so that fixed costs decide nothing.
    uint64_t full_size = 0;
    int full_saves = 0;
    for (Version version = 0; version < 100; ++version) {
      const int64_t changed = version < 60 ? 3 : (2 * version) - 100;
      const SaveKind kind = writer.NextKind(changed * block.size(), kBlocks * block.size());
      const int64_t count = kind == SaveKind::kFull ? kBlocks : changed;
      const int64_t first = version * 7 % (kBlocks - count + 1);
      ASSERT_OK_AND_ASSIGN(const auto save, writer.Begin(kind));
      const auto part = save->NewPart();
      for (int64_t i = 0; i < count; ++i) {
        ASSERT_OK(part->Put(kDensePartition, "w", first + i, block));
      }
      ASSERT_OK(part->Close());
      ASSERT_OK_AND_ASSIGN(const ShardFiles files, save->Finish(version));
      ASSERT_OK(store.Commit({.version = version, .shards = {files}}));
      if (version == 0) full_size = files.size();
      if (files.full) ++full_saves;
      if (!files.full && version < 60) {
        EXPECT_LE(files.written_bytes, full_size * 3 / 100);
      }
      ASSERT_LE(fs.used_bytes(), (keep + 2) * full_size) << "version " << version;
      ASSERT_OK(store.Prune(keep));
    }
    EXPECT_LT(full_saves, 25);
  }
}

TEST_F(Saving, TurnsFullWhenIncrementsPassHalfOrTheModelShrinks) {
  ShardWriter writer(store_, 0);
  EXPECT_EQ(writer.NextKind(0, 400), SaveKind::kFull);
  for (const auto& [kind, count] :
       {std::pair(SaveKind::kFull, 100), {SaveKind::kIncremental, 30}}) {
    ASSERT_OK_AND_ASSIGN(const auto save, writer.Begin(kind));
    const auto part = save->NewPart();
    for (int id = 0; id < count; ++id) ASSERT_OK(PutSlice(*part, id));
    ASSERT_OK(part->Close());
    ASSERT_OK(save->Finish(count));
  }
  EXPECT_EQ(writer.NextKind(80, 400), SaveKind::kIncremental);
  EXPECT_EQ(writer.NextKind(84, 400), SaveKind::kFull);
  EXPECT_EQ(writer.NextKind(0, 300), SaveKind::kFull);
}

TEST_F(Saving, MustBeFullAfterOneIsAbandoned) {
  ShardWriter writer(store_, 0);
  ASSERT_OK(writer.Begin(SaveKind::kFull).value()->Finish(1));
  {
    ASSERT_OK_AND_ASSIGN(const auto save, writer.Begin(SaveKind::kIncremental));
    EXPECT_THAT(writer.Begin(SaveKind::kFull), StatusIs(StatusCode::kFailedPrecondition, "ended"));
  }
  EXPECT_EQ(writer.NextKind(0, 100), SaveKind::kFull);
  EXPECT_THAT(writer.Begin(SaveKind::kIncremental),
              StatusIs(StatusCode::kFailedPrecondition, "must be full"));
  EXPECT_THAT(*fs_.List(store_.WorkDir(0)), testing::IsEmpty());
}

TEST_F(Saving, RefusesBlocksOutOfOrderOrInTheWrongPartition) {
  ShardWriter writer(store_, 0);
  ASSERT_OK_AND_ASSIGN(const auto save, writer.Begin(SaveKind::kFull));
  EXPECT_THAT(save->NewPart()->Delete(PartitionOfRow(1) ^ 1, "t", 1),
              StatusIs(StatusCode::kInvalidArgument, "not in partition"));
  {
    const auto part = save->NewPart();
    ASSERT_OK(PutSlice(*part, 2));
    EXPECT_THAT(PutSlice(*part, 2), StatusIs(StatusCode::kInvalidArgument, "ascending"));
    EXPECT_THAT(part->Close(), StatusIs(StatusCode::kInvalidArgument, "ascending"));
  }
  EXPECT_THAT(save->Finish(1), StatusIs(StatusCode::kFailedPrecondition, "a part"));
}

TEST_F(Saving, TakesPartsFromSeveralThreadsUnlessTheyOverlap) {
  ShardWriter writer(store_, 0);
  for (const int64_t length : {100, 101}) {
    ASSERT_OK_AND_ASSIGN(const auto save, writer.Begin(SaveKind::kFull));
    std::vector<std::jthread> threads;
    for (const int64_t first : {0, 100, 200}) {
      threads.emplace_back([&, first] {
        const auto part = save->NewPart();
        for (int64_t id = first; id < first + length; ++id) EXPECT_OK(PutSlice(*part, id));
        EXPECT_OK(part->Close());
      });
    }
    threads.clear();
    EXPECT_THAT(save->Finish(1), length == 100 ? StatusIs(StatusCode::kOk, "")
                                               : StatusIs(StatusCode::kInvalidArgument, "overlap"));
  }
}

using Reading = Saving;

TEST_F(Reading, RangesOfAnyShardCountAddUpToTheModel) {
  TestJob job(store_, 2);
  job.SetUsers(500, 0);
  ASSERT_OK(job.SaveAndCommit(1));
  ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(store_, 1));
  std::vector<Blocks> parts(3);
  std::vector<std::jthread> threads;
  for (const int32_t shard : {0, 1, 2}) {
    threads.emplace_back([&, shard] {
      parts[shard] = ReadBlocks(*reader, PartitionRange::OfShard(shard, 3)).value();
      for (const auto& [key, row] : parts[shard]) EXPECT_EQ(ShardOfId(std::get<2>(key), 3), shard);
    });
  }
  threads.clear();
  Blocks all = ReadBlocks(*reader, PartitionRange::Dense()).value();
  for (Blocks& part : parts) all.merge(part);
  EXPECT_EQ(all, job.blocks());
  EXPECT_OK(reader->CheckCounts({1, 0, 500}));
  EXPECT_THAT(reader->CheckCounts({1, 0, 499}), StatusIs(StatusCode::kDataLoss, "499 blocks"));
}

TEST_F(Reading, ADenseTensorComesFromEveryShardWithItsNarrowLastSlice) {
  TestJob job(store_, 2, (2 * kMaxSliceElements) + 5);
  ASSERT_OK(job.SaveAndCommit(1));
  ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(store_, 1));
  EXPECT_TRUE(ReadBlocks(*reader).value() == job.blocks());
  EXPECT_TRUE(Walk(*reader, "bias") == job.blocks());
  std::vector<float> out(5);
  ASSERT_OK(reader->ReadWeights("bias", std::vector<int64_t>{2}, out));
  EXPECT_THAT(out, ElementsAre(2, 3, 4, 5, 6));
  EXPECT_THAT(reader->Lookup("bias", std::vector<int64_t>{3}, [](size_t, BlockBytes) {}),
              StatusIs(StatusCode::kInvalidArgument, "slices 0 to 2"));
}

TEST_F(Reading, ARowThatIsNotStoredHasItsFirstValue) {
  TestJob job(store_, 2);
  job.Set("users", -1, 10);
  ASSERT_OK(job.SaveAndCommit(1));
  ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(store_, 1));
  std::vector<float> expected = {10, 11, 12, 13, 0, 0, 0, 0, 10, 11, 12, 13};
  Initializer(reader->manifest().tensors[2].spec, 7).Fill(5, std::span(expected).subspan(4, 4));
  std::vector<float> out(12);
  ASSERT_OK(reader->ReadWeights("users", std::vector<int64_t>{-1, 5, -1}, out));
  EXPECT_EQ(out, expected);
}

TEST_F(Reading, ACursorAscendsBySignedIdAndSeeksEitherWay) {
  const int32_t partition = PartitionOfRow(kMaxId);
  TestJob job(store_, 1);
  std::vector<int64_t> ids;
  for (int64_t id = -5000; id < 5000; ++id) {
    if (PartitionOfRow(id) == partition) ids.push_back(id);
  }
  ids.push_back(kMaxId);
  for (const int64_t id : ids) job.Set("items", id, 1);
  for (const int64_t id : ids) job.Set("users", id, 1);
  ASSERT_OK(job.SaveAndCommit(1));
  ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(store_, 1));
  for (const size_t buffer_bytes : {1, 100, 10000}) {
    BlockCursor cursor(*reader, "items", partition, buffer_bytes);
    ASSERT_OK(cursor.Seek(ids[2] + 1));
    EXPECT_EQ(cursor.id(), ids[3]);
    ASSERT_OK(cursor.Seek());
    std::vector<int64_t> seen;
    while (cursor.valid()) {
      seen.push_back(cursor.id());
      ASSERT_OK(cursor.Next());
    }
    EXPECT_EQ(seen, ids);
  }
}

TEST_F(Reading, IgnoresTensorsThatTheManifestDoesNotList) {
  TestJob job(store_, 1);
  job.SetUsers(10, 0);
  ASSERT_OK_AND_ASSIGN(Manifest manifest, job.Save(1));
  manifest.tensors.pop_back();
  ASSERT_OK(store_.Commit(manifest));
  EXPECT_EQ(ReadBlocks(store_, 1).value(), Only(job.blocks(), "bias"));
}

TEST_F(Reading, RefusesBlocksThatDifferFromTheManifestInNumberOrSize) {
  TestJob job(store_, 1);
  job.SetUsers(10, 0);
  for (const Version version : {1, 2}) {
    ASSERT_OK_AND_ASSIGN(Manifest manifest, job.Save(version));
    if (version == 1) ++manifest.tensors[2].blocks_per_shard[0];
    if (version == 2) ++manifest.tensors[2].state_floats;
    ASSERT_OK(store_.Commit(manifest));
  }
  EXPECT_THAT(ReadBlocks(store_, 1), StatusIs(StatusCode::kDataLoss, "the manifest lists 11"));
  EXPECT_THAT(ReadBlocks(store_, 2), StatusIs(StatusCode::kDataLoss, "does not fit 'users'"));
}

TEST_F(Reading, WritesNothing) {
  TestJob job(store_, 2);
  job.SetUsers(10, 0);
  ASSERT_OK(job.SaveAndCommit(1));
  fs_.FailAfter(0, FaultFileSystem::Fault::kFullDisk);
  EXPECT_OK(ReadBlocks(store_, 1));
  EXPECT_OK(VerifyFiles(store_, 1));
  EXPECT_FALSE(fs_.failed());
}

TEST(Format, AKeyHasTheDocumentedBytes) {
  EXPECT_EQ((BlockKey{0x101, "ab", -2}.Encode()),
            std::string("\x01\x02"
                        "ab\0\x7f\xff\xff\xff\xff\xff\xff\xfe",
                        13));
}

// The files were written once, by a TestJob that took these steps. They must never be made again.
TEST(Format, TheGoldenFixtureOfFormatOneStillReads) {
  const CheckpointStore golden(TENSORKEEP_GOLDEN_DIR "/format-1");
  FaultFileSystem unused;
  TestJob job(CheckpointStore("/unused", unused), 2);
  job.SetUsers(6, 10);
  for (const int64_t id : {kMinId, int64_t{-1}, kMaxId}) job.Set("users", id, -8);
  EXPECT_EQ(ReadBlocks(golden, 10).value(), job.blocks());
  job.Set("bias", 0, 0.5);
  job.Set("users", 1, 100);
  job.Set("users", 6, 200);
  job.Erase("users", 2);
  EXPECT_EQ(ReadBlocks(golden, 20).value(), job.blocks());

  EXPECT_THAT(*GoodVersions(golden), ElementsAre(10, 20));
  EXPECT_EQ(*golden.Resolve("best"), 10);
  ASSERT_OK_AND_ASSIGN(const Manifest manifest, golden.ReadManifest(20));
  EXPECT_FALSE(manifest.full());
  EXPECT_EQ(manifest.settings.shard_count, 2);
  EXPECT_EQ(manifest.tensors[2].step_count, 20);
  EXPECT_EQ(manifest.tensors[2].spec.initializer, InitializerSpec::Uniform(-1, 1));
}

}  // namespace
}  // namespace tensorkeep::checkpoint
