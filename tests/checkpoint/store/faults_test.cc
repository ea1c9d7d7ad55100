#include <algorithm>
#include <functional>

#include "checkpoint/blocks/reader.h"
#include "checkpoint/store/verify.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/checkpoint/test_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using Fault = FaultFileSystem::Fault;
using Path = std::filesystem::path;
using absl::StatusCode;
using testing::ElementsAre;

// kOnVolume is incremental, with the shard's folder on a device of its own. Of the earlier files,
// it links some and has to copy others again.
enum class Round : uint8_t { kFirst, kFull, kIncremental, kMerging, kOnVolume };

// Saves, commits and prunes one version, with a fault after a number of file operations.
class FaultyRound {
 public:
  static constexpr Version kOld = 50;
  static constexpr Version kNew = 60;

  explicit FaultyRound(Round round) : round_(round) {
    if (round == Round::kOnVolume) {
      EXPECT_OK(fs_.Mount(store_.WorkDir(0)));
    }
    job_.emplace(store_, round == Round::kFirst ? 2 : 1);
  }

  // Returns false if the round ended before the fault.
  bool Run(int64_t operations, Fault fault) {
    job_->SetUsers(8, 0);
    if (round_ != Round::kFirst) Prepare();
    states_[kOld] = job_->blocks();
    if (round_ == Round::kOnVolume) SaveAndRemove(kOld + 1, SaveKind::kIncremental);
    job_->SetUsers(3, 100);
    job_->Erase("users", 7);
    states_[kNew] = job_->blocks();

    fs_.FailAfter(operations, fault);
    const bool full = round_ == Round::kFirst || round_ == Round::kFull;
    status_ = job_->SaveAndCommit(kNew, full ? SaveKind::kFull : SaveKind::kIncremental);
    acknowledged_ = status_.ok();
    if (acknowledged_) status_ = store_.Prune(1).status();
    if (!fs_.failed()) {
      EXPECT_OK(status_);
    }
    if (!status_.ok()) {
      EXPECT_THAT(std::string(status_.message()), testing::ContainsRegex("/job|^/:"));
    }
    return fs_.failed();
  }

  const absl::Status& status() const { return status_; }

  void CutPower(std::optional<uint64_t> seed) {
    fs_.FailAfter(0, Fault::kCrash);
    job_.reset();
    fs_.DropUnsynced(seed);
  }

  void ExpectOldOrNewWhole() {
    ASSERT_OK_AND_ASSIGN(const std::vector<Version> versions, store_.Versions());
    if (round_ != Round::kFirst) {
      ASSERT_FALSE(versions.empty());
    }
    if (acknowledged_) {
      EXPECT_THAT(versions, testing::Contains(kNew));
    }
    for (const Version version : versions) {
      ASSERT_OK_AND_ASSIGN(const Blocks blocks, ReadBlocks(store_, version));
      EXPECT_EQ(blocks, states_.at(version)) << "version " << version;
    }
  }

  // The same writers go on once the fault has passed.
  void ExpectToRecover() {
    fs_.Heal();
    ExpectOldOrNewWhole();
    job_->Set("items", 1, 5);
    states_[kNew + 1] = job_->blocks();
    ASSERT_OK(job_->SaveAndCommit(kNew + 1));
    ASSERT_OK(store_.RemoveUncommitted());
    ASSERT_OK(store_.Prune(1));
    EXPECT_THAT(*fs_.List("/job/checkpoints"), ElementsAre("61"));
    acknowledged_ = false;
    CutPower(std::nullopt);
    ExpectOldOrNewWhole();
    EXPECT_THAT(*store_.Versions(), testing::Contains(kNew + 1));
  }

 private:
  void SaveAndRemove(Version version, SaveKind kind) {
    job_->Set("users", 5, static_cast<float>(version));
    ASSERT_OK(job_->Save(version, kind));
    ASSERT_OK(store_.Remove(version));
  }

  void Prepare() {
    const int increments = round_ == Round::kMerging ? 16 : 0;
    for (Version version = kOld - increments; version < kOld; ++version) {
      SaveAndRemove(version,
                    version == kOld - increments ? SaveKind::kFull : SaveKind::kIncremental);
    }
    job_->Set("users", 1, kOld);
    ASSERT_OK(job_->SaveAndCommit(kOld, increments > 0 ? SaveKind::kIncremental : SaveKind::kFull));
  }

  const Round round_;
  FaultFileSystem fs_;
  const CheckpointStore store_{"/job", fs_};
  std::optional<TestJob> job_;
  std::map<Version, Blocks> states_;
  absl::Status status_;
  bool acknowledged_ = false;
};

// For each kind of round, tries the fault at each operation in turn, and then with none.
void AtEachOperation(std::initializer_list<Round> kinds, Fault fault,
                     const std::function<void(FaultyRound&, int64_t)>& check) {
  for (const Round kind : kinds) {
    int64_t operations = 0;
    for (bool failed = true; failed; ++operations) {
      SCOPED_TRACE(absl::StrCat("round ", static_cast<int>(kind), ", operation ", operations));
      FaultyRound round(kind);
      failed = round.Run(operations, fault);
      check(round, operations);
      if (testing::Test::HasFailure()) return;
    }
    EXPECT_GT(operations, 50);
  }
}

TEST(AtEachOperation, APowerCutLeavesTheOldVersionOrTheNewOneWhole) {
  AtEachOperation({Round::kFirst, Round::kFull, Round::kIncremental, Round::kOnVolume},
                  Fault::kCrash, [](FaultyRound& round, int64_t) {
                    round.CutPower(std::nullopt);
                    round.ExpectOldOrNewWhole();
                  });
}

TEST(AtEachOperation, APowerCutThatKeepsSomeUnsyncedChangesLeavesOnlyWholeVersions) {
  AtEachOperation({Round::kIncremental, Round::kOnVolume}, Fault::kCrash,
                  [](FaultyRound& round, int64_t operations) {
                    round.CutPower(/*seed=*/operations);
                    round.ExpectOldOrNewWhole();
                  });
}

// A merging round takes every step of an incremental one.
TEST(AtEachOperation, OneErrorNeverGoesIntoACommittedVersion) {
  AtEachOperation({Round::kFull, Round::kMerging, Round::kOnVolume}, Fault::kOneError,
                  [](FaultyRound& round, int64_t) {
                    round.CutPower(std::nullopt);
                    round.ExpectOldOrNewWhole();
                  });
}

TEST(AtEachOperation, AFullDiskIsNamedAndTheNextSaveSucceeds) {
  AtEachOperation({Round::kFull, Round::kIncremental, Round::kOnVolume}, Fault::kFullDisk,
                  [](FaultyRound& round, int64_t) {
                    if (round.status().ok()) return;
                    EXPECT_THAT(round.status(),
                                StatusIs(StatusCode::kResourceExhausted, "No space left"));
                    round.ExpectToRecover();
                  });
}

// Version 1 stands alone, and version 3 adds to the files of version 2.
class Damage : public testing::Test {
 protected:
  void SetUp() override {
    TestJob job(store_, 2);
    job.SetUsers(kRows, 0);
    ASSERT_OK(job.SaveAndCommit(1));
    ASSERT_OK(job.SaveAndCommit(2, SaveKind::kFull));
    job.SetUsers(20, 5);
    ASSERT_OK(job.SaveAndCommit(3, SaveKind::kIncremental));
    newest_ = job.blocks();
  }

  // The last file of shard 1 whose name has `part`.
  Path FileOf(Version version, const std::string& part) {
    const Path folder = store_.ShardDir(version, 1);
    std::vector<std::string> names = *fs_.List(folder);
    std::erase_if(names, [&](const auto& name) { return name.find(part) == std::string::npos; });
    return folder / names.back();
  }

  // In place, so that hard links share it.
  void Overwrite(const Path& path, const std::string& contents) {
    ASSERT_OK((*fs_.Create(path))->Append(std::as_bytes(std::span(contents))));
  }

  void Truncate(const Path& path) {
    const std::string contents = *ReadFile(fs_, path);
    Overwrite(path, contents.substr(0, contents.size() - 10));
  }

  void FlipBit(const Path& path, size_t offset) {
    std::string contents = *ReadFile(fs_, path);
    contents.at(offset) ^= 4;
    Overwrite(path, contents);
  }

  void ExpectRefused(Version version, const Path& file, const std::string& good,
                     StatusCode code = StatusCode::kDataLoss) {
    EXPECT_THAT(VerifyFiles(store_, version), StatusIs(code, file.string()));
    const absl::Status status = WithGoodVersions(store_, ReadBlocks(store_, version).status());
    EXPECT_THAT(status, StatusIs(code, file.string()));
    EXPECT_THAT(std::string(status.message()), testing::EndsWith("still good: " + good));
  }

  // No range covers a shard, so the manifest's counts cannot make up for a missed error.
  absl::StatusOr<Blocks> ReadInPieces() const {
    TK_ASSIGN_OR_RETURN(const auto reader, CheckpointReader::Open(store_, 3));
    Blocks blocks;
    for (const PartitionRange range : {PartitionRange{-1, 1}, {1, 1023}, {1023, 1024}}) {
      TK_ASSIGN_OR_RETURN(Blocks piece, ReadBlocks(*reader, range));
      blocks.merge(piece);
    }
    return blocks;
  }

  static constexpr int64_t kRows = 400;
  FaultFileSystem fs_;
  const CheckpointStore store_{"/job", fs_};
  Blocks newest_;
};

TEST_F(Damage, NoneIsFoundInGoodFiles) {
  uint64_t progress = 0;
  EXPECT_OK(VerifyFiles(store_, 3, [&](uint64_t bytes) { progress += bytes; }));
  EXPECT_EQ(progress, store_.ReadManifest(3)->size());
  EXPECT_THAT(*GoodVersions(store_), ElementsAre(1, 2, 3));
}

TEST_F(Damage, TruncatedManifest) {
  Truncate(store_.ManifestPath(3));
  ExpectRefused(3, store_.ManifestPath(3), "1, 2");
}

TEST_F(Damage, EmptyManifest) {
  Overwrite(store_.ManifestPath(3), "");
  ExpectRefused(3, store_.ManifestPath(3), "1, 2");
}

TEST_F(Damage, ManifestWithOneDigitChanged) {
  const Path path = store_.ManifestPath(3);
  FlipBit(path, ReadFile(fs_, path)->find(R"("seed": "7)") + 9);
  ExpectRefused(3, path, "1, 2");
}

TEST_F(Damage, ManifestOfAnotherVersion) {
  Overwrite(store_.ManifestPath(3), *ReadFile(fs_, store_.ManifestPath(2)));
  ExpectRefused(3, store_.ManifestPath(3), "1, 2");
}

TEST_F(Damage, MissingManifest) {
  const Path path = store_.ManifestPath(3);
  ASSERT_OK(fs_.Remove(path));
  ExpectRefused(3, path, "1, 2", StatusCode::kNotFound);
}

TEST_F(Damage, NewerFormat) {
  Overwrite(store_.ManifestPath(3), R"({"format_version": 2, "layout": "unknown"})");
  ExpectRefused(3, store_.ManifestPath(3), "1, 2", StatusCode::kFailedPrecondition);
  EXPECT_THAT(store_.ReadManifest(3), StatusIs(StatusCode::kFailedPrecondition, "format 2"));
}

TEST_F(Damage, MissingShardFolder) {
  ASSERT_OK(RemoveAll(fs_, store_.ShardDir(3, 1)));
  ExpectRefused(3, store_.ShardDir(3, 1), "1, 2");
}

TEST_F(Damage, MissingSstHarmsOnlyItsOwnVersion) {
  const Path path = FileOf(2, ".sst");
  ASSERT_OK(fs_.Remove(path));
  ExpectRefused(2, path, "1, 3");
}

TEST_F(Damage, TruncatedIncrement) {
  Truncate(FileOf(3, ".sst"));
  ExpectRefused(3, FileOf(3, ".sst"), "1, 2");
}

TEST_F(Damage, TruncatedRocksDbFileList) {
  Truncate(FileOf(3, "MANIFEST"));
  ExpectRefused(3, FileOf(3, "MANIFEST"), "1, 2");
}

TEST_F(Damage, CorruptRocksDbFileList) {
  FlipBit(FileOf(3, "MANIFEST"), 40);
  ExpectRefused(3, FileOf(3, "MANIFEST"), "1, 2");
}

TEST_F(Damage, CorruptRowHarmsEveryVersionThatSharesIt) {
  FlipBit(FileOf(2, ".sst"), 100);
  ExpectRefused(3, store_.ShardDir(3, 1) / FileOf(2, ".sst").filename(), "1");
}

TEST_F(Damage, SstOfAnotherSave) {
  Overwrite(FileOf(2, ".sst"), *ReadFile(fs_, FileOf(1, ".sst")));
  ExpectRefused(2, FileOf(2, ".sst"), "1");
}

TEST_F(Damage, ThatComesAfterOpeningIsFound) {
  ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(store_, 3));
  Truncate(FileOf(3, "MANIFEST"));
  EXPECT_THAT(ReadBlocks(*reader), StatusIs(StatusCode::kDataLoss, "MANIFEST"));
}

TEST_F(Damage, FailsLookupsAndCursorsInsteadOfHidingRows) {
  const Path path = FileOf(1, ".sst");
  FlipBit(path, 100);
  ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(store_, 1));
  absl::Status lookups;
  absl::Status cursors;
  for (int64_t id = 0; id < kRows; ++id) {
    std::vector<float> row(4);
    const absl::Status lookup = reader->ReadWeights("users", {&id, 1}, row);
    if (lookup.ok()) {
      EXPECT_EQ(row[0], id);
    }
    lookups.Update(lookup);
    BlockCursor cursor(*reader, "users", PartitionOfRow(id));
    const absl::Status seek = cursor.Seek(id);
    EXPECT_EQ(cursor.valid(), seek.ok());
    cursors.Update(seek);
  }
  EXPECT_THAT(lookups, StatusIs(StatusCode::kDataLoss, path.string()));
  EXPECT_THAT(cursors, StatusIs(StatusCode::kDataLoss, path.string()));
}

TEST_F(Damage, AnywhereInAnSstIsNamed) {
  for (const Path& path :
       {store_.ShardDir(3, 1) / FileOf(2, ".sst").filename(), FileOf(3, ".sst")}) {
    for (auto offset = static_cast<int64_t>(fs_.Stat(path)->size) - 1; offset >= 0; offset -= 23) {
      SCOPED_TRACE(offset);
      FlipBit(path, offset);
      ASSERT_THAT(ReadInPieces(), StatusIs(StatusCode::kDataLoss, path.string()));
      ASSERT_THAT(VerifyFiles(store_, 3), StatusIs(StatusCode::kDataLoss, path.string()));
      FlipBit(path, offset);
    }
  }
}

TEST_F(Damage, AReadErrorNeverGivesAPartialModel) {
  for (int64_t operations = 0; operations == 0 || fs_.failed(); ++operations) {
    fs_.FailAfter(operations, Fault::kOneError);
    const absl::StatusOr<Blocks> blocks = ReadInPieces();
    if (blocks.ok() || !fs_.failed()) {
      ASSERT_EQ(blocks.value(), newest_) << operations;
    }
  }
}

TEST_F(Damage, AReadErrorNeverMakesALookupMissARow) {
  const std::vector<int64_t> ids = {0, 1, 2, 3, 100, 101, 102, 103};
  for (int64_t operations = 0; operations == 0 || fs_.failed(); ++operations) {
    fs_.FailAfter(operations, Fault::kOneError);
    const auto reader = CheckpointReader::Open(store_, 3);
    std::vector<float> rows(ids.size() * 4);
    if (!reader.ok() || !(*reader)->ReadWeights("users", ids, rows).ok()) {
      ASSERT_TRUE(fs_.failed());
      continue;
    }
    for (size_t i = 0; i < ids.size(); ++i) {
      ASSERT_EQ(rows[4 * i], newest_.at({PartitionOfRow(ids[i]), "users", ids[i]})[0])
          << operations;
    }
  }
}

TEST_F(Damage, IsListedAndPushesNoGoodVersionOut) {
  Truncate(FileOf(3, ".sst"));
  ASSERT_OK_AND_ASSIGN(const std::vector<CheckpointInfo> list, store_.List());
  ASSERT_EQ(list.size(), 3);
  EXPECT_OK(list[1].manifest);
  EXPECT_THAT(list[2].manifest, StatusIs(StatusCode::kDataLoss, "truncated"));
  EXPECT_THAT(*store_.Prune(1), ElementsAre(1));
}

}  // namespace
}  // namespace tensorkeep::checkpoint
