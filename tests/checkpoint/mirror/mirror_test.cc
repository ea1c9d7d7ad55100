#include "checkpoint/mirror/mirror.h"

#include <set>

#include "checkpoint/mirror/file_system.h"
#include "checkpoint/mirror/transfer.h"
#include "checkpoint/tools/copy.h"
#include "checkpoint/tools/digest.h"
#include "checkpoint/tools/export.h"
#include "checkpoint/tools/verify.h"
#include "tests/checkpoint/mirror/mirrored_job.h"
#include "tests/checkpoint/support/shared_storage.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;
using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class MirrorTest : public testing::Test, public MirroredJob {
 protected:
  std::vector<Version> InMirror() const { return Mirrored().Versions().value(); }
  std::vector<Version> InJob() const { return store.Versions().value(); }
  std::optional<Version> Repair(bool thorough = false) const {
    return mirror->Repair(store, kJobId, thorough).value();
  }
  void LoseShardOne() {
    for (const Version version : InJob()) ASSERT_OK(RemoveAll(fs, store.ShardDir(version, 1)));
  }
  Path InPool(const SavedFile& file) const { return PoolDir(kMirrorDir) / PoolName(file); }
};

TEST_F(MirrorTest, ReadsLikeTheJobDirectoryOnceThatIsGone) {
  CommitAndAdd(10);
  CommitAndAdd(20);
  const std::string digest = DigestCheckpoint(store, 20).value();
  ASSERT_OK(RemoveAll(fs, "/job"));
  EXPECT_THAT(InMirror(), ElementsAre(10, 20));
  ExpectWhole(Mirrored());
  EXPECT_EQ(VerifyCheckpoint(Mirrored(), 20).value(), digest);
  EXPECT_OK(ExportCheckpoint(Mirrored(), 20, {.output = "/model.safetensors"}));
  ASSERT_OK(CopyCheckpoint(Mirrored(), 20, "/copy", 3));
  EXPECT_EQ(VerifyCheckpoint(OpenCheckpoints("/copy", fs), 20).value(), digest);
}

TEST(MirrorOnABucket, NeedsNoLinkRenameLockOrDirectorySync) {
  FaultFileSystem objects;
  Bucket bucket(objects);
  MirroredJob job(2, &bucket);
  job.keep = 2;
  for (const Version version : {10, 20, 30}) job.CommitAndAdd(version);
  EXPECT_THAT(job.Mirrored().Versions().value(), ElementsAre(20, 30));
  job.ExpectWhole(job.Mirrored());
  job.ExpectTidy();
  EXPECT_OK(job.Mirrored().Tag(20, "best"));
  ASSERT_OK(RemoveAll(job.fs, "/job"));
  EXPECT_EQ(job.mirror->Repair(job.store, 0).value(), 30);
  job.ExpectWhole(job.store);
}

TEST(MirrorOnABucket, OpensAgainAndTakesATagTwiceThoughNoFileCanBeTruncated) {
  FaultFileSystem objects;
  Bucket bucket(objects);
  MirroredJob job(1, &bucket);
  job.CommitAndAdd(10);
  ASSERT_NO_FATAL_FAILURE(job.OpenMirror());
  job.CommitAndAdd(20);
  for (int time = 0; time < 2; ++time) EXPECT_OK(job.Mirrored().Tag(20, "best"));
  EXPECT_OK(job.Mirrored().Discard(10));
  EXPECT_THAT(job.Mirrored().Versions().value(), ElementsAre(20));
}

TEST(MirrorOnABucket, AnIncrementCopiesOnlyItsNewFiles) {
  FaultFileSystem objects;
  Bucket bucket(objects);
  MirroredJob job(1, &bucket);
  job.CommitAndAdd(10);
  bucket.TakeCreated();
  job.CommitAndAdd(20, SaveKind::kIncremental);

  const CheckpointStore mirrored = job.Mirrored();
  std::set<Path> expected = {mirrored.ManifestPath(20), mirrored.CommittedPath(20)};
  const std::vector<SavedFile> before = job.store.ReadManifest(10)->shards[0].files;
  const std::vector<SavedFile> after = job.store.ReadManifest(20)->shards[0].files;
  for (const SavedFile& file : after) {
    if (std::ranges::count(before, file) > 0) continue;
    expected.insert(PoolDir(MirroredJob::kMirrorDir) / PoolName(file));
  }
  EXPECT_EQ(bucket.TakeCreated(), expected);
  EXPECT_EQ(expected.size(), 5);  // Also two SST files, and RocksDB's list of files.
  ASSERT_OK(job.mirror->Add(job.store, 20));
  EXPECT_THAT(bucket.TakeCreated(), IsEmpty());
}

TEST_F(MirrorTest, FilesThatDifferOnlyFarFromTheirEndsStayApart) {
  CommitAndAdd(10, SaveKind::kFull);
  CommitAndAdd(20, SaveKind::kFull);
  EXPECT_EQ(LastSst(10).name, LastSst(20).name);
  EXPECT_EQ(LastSst(10).size, LastSst(20).size);
  EXPECT_NE(PoolName(LastSst(10)), PoolName(LastSst(20)));
  ExpectWhole(Mirrored());
}

TEST_F(MirrorTest, PruningSparesTagsAndPinsAndFreesTheFiles) {
  keep = 1;
  Commit(10, SaveKind::kFull);
  ASSERT_OK(store.Tag(10, "best"));
  CommitAndAdd(20, SaveKind::kFull);
  CheckpointPin pin = Mirrored().Pin(20).value();
  CommitAndAdd(30, SaveKind::kFull);
  CommitAndAdd(40, SaveKind::kFull);
  EXPECT_THAT(InMirror(), ElementsAre(10, 20, 40));
  ExpectWhole(Mirrored());
  pin.reset();
  ASSERT_OK(store.Untag("best"));
  ASSERT_OK(store.Prune(1));
  CommitAndAdd(50);
  EXPECT_THAT(InMirror(), ElementsAre(50));
  ExpectWhole(Mirrored());
  ExpectTidy();
}

TEST_F(MirrorTest, TagsFollowTheJobButAreNotLostWithIt) {
  CommitAndAdd(10);
  ASSERT_OK(store.Tag(10, "moves"));
  ASSERT_OK(store.Tag(10, "stays"));
  CommitAndAdd(20);
  ASSERT_OK(Mirrored().Tag(20, "remote"));
  ASSERT_OK(store.Untag("moves"));
  ASSERT_OK(store.Tag(20, "moves"));
  ASSERT_OK(RemoveAll(fs, store.VersionDir(10)));
  ASSERT_OK(mirror->Add(store, 20));
  EXPECT_THAT(Mirrored().Describe(10)->tags, ElementsAre("stays"));
  EXPECT_THAT(Mirrored().Describe(20)->tags, ElementsAre("moves", "remote"));
  ASSERT_OK(RemoveAll(fs, "/job"));
  EXPECT_EQ(Repair(), 20);
  EXPECT_THAT(store.Describe(20)->tags, ElementsAre("moves", "remote"));
}

TEST_F(MirrorTest, DamageIsNotCopiedAndADamagedCopyIsMadeAgain) {
  CommitAndAdd(10);
  ASSERT_OK(WriteInPlace(fs, InPool(LastSst(10)), "short"));
  CommitAndAdd(20, SaveKind::kIncremental);
  Commit(30, SaveKind::kFull);
  CorruptDeeply(store.ShardDir(30, 0) / LastSst(30).name);
  EXPECT_THAT(mirror->Add(store, 30), StatusIs(StatusCode::kDataLoss, "/job/checkpoints/30"));
  EXPECT_THAT(InMirror(), ElementsAre(10, 20));
  ExpectWhole(Mirrored());
}

TEST_F(MirrorTest, AStoppedCopyMakesNoVersion) {
  Commit(10);
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_THAT(mirror->Add(store, 10, stop.get_token()), StatusIs(StatusCode::kCancelled, ""));
  EXPECT_THAT(InMirror(), IsEmpty());
}

TEST_F(MirrorTest, AMirrorThatWasDeletedIsMadeAgain) {
  CommitAndAdd(10);
  ASSERT_OK(RemoveAll(fs, "/shared"));
  CommitAndAdd(20);
  EXPECT_THAT(InMirror(), ElementsAre(20));
  ExpectWhole(Mirrored());
}

TEST_F(MirrorTest, AnotherJobsMirrorIsRefused) {
  CommitAndAdd(10);
  CommitAndAdd(20);
  const auto refused = StatusIs(StatusCode::kFailedPrecondition, "another job");
  EXPECT_THAT(mirror->Repair(CheckpointStore("/new", fs), kJobId + 1), refused);
  ASSERT_OK(CopyCheckpoint(store, 10, "/copy", std::nullopt));
  EXPECT_THAT(mirror->Repair(CheckpointStore("/copy", fs), 0), refused);
  ++job_id;
  Commit(30);
  EXPECT_THAT(mirror->Add(store, 30), refused);
  EXPECT_THAT(InMirror(), ElementsAre(10, 20));
}

TEST_F(MirrorTest, AJobThatGetsItsIdLateKeepsItsMirror) {
  job_id = 0;
  CommitAndAdd(10);
  job_id = kJobId;
  Commit(20);
  ASSERT_OK(store.Prune(1));
  EXPECT_OK(mirror->Add(store, 20));
}

TEST_F(MirrorTest, ADirectoryThatIsTakenIsRefused) {
  Commit(10);
  const auto open = [&](const char* dir) { return CheckpointMirror::Open(dir, fs).status(); };
  EXPECT_THAT(open("/job"), StatusIs(StatusCode::kFailedPrecondition, "not a mirror"));
  EXPECT_THAT(open(kMirrorDir), StatusIs(StatusCode::kFailedPrecondition, "in use"));
  ASSERT_OK(WriteInPlace(fs, Path(kMirrorDir) / "tensorkeep-mirror-2", ""));
  const auto newer = StatusIs(StatusCode::kFailedPrecondition, "newer Tensorkeep");
  EXPECT_THAT(open(kMirrorDir), newer);
  EXPECT_THAT(Mirrored().Versions(), newer);
  EXPECT_THAT(Mirrored().Resolve("10"), newer);
}

TEST(MirrorPlace, MustNotOverlapTheJobsOwnFolders) {
  const ScratchDir dir;
  const Path job = dir.path() / "job";
  std::filesystem::create_directory(job);
  std::filesystem::create_directory_symlink(job, dir.path() / "link");
  for (const char* bad : {".", "job/", "link", "job/checkpoints", "link/shards/0", "x/../job"}) {
    EXPECT_THAT(CheckpointMirror::CheckPlace(dir.path() / bad, job),
                StatusIs(StatusCode::kInvalidArgument, "overlaps"))
        << bad;
  }
  for (const char* good : {"job2", "job/mounted", "job/checkpoints-copy"}) {
    EXPECT_OK(CheckpointMirror::CheckPlace(dir.path() / good, job)) << good;
  }
}

TEST_F(MirrorTest, RepairLeavesAWholeJobAloneAndIgnoresTemporaries) {
  CommitAndAdd(10);
  Commit(20);
  ASSERT_OK(store.Commit(job->Save(30).value(), /*temporary=*/true));
  ASSERT_OK(mirror->Add(store, 30));
  ASSERT_OK(RemoveAll(fs, store.ShardDir(30, 0)));
  fs.FailAfter(0, FaultFileSystem::Fault::kFullDisk);
  EXPECT_EQ(Repair(), std::nullopt);
  EXPECT_FALSE(fs.failed());
  EXPECT_THAT(InJob(), ElementsAre(10, 20, 30));
  EXPECT_THAT(InMirror(), ElementsAre(10));
}

TEST_F(MirrorTest, RepairMendsOrSetsAsideEveryVersionThatLostAShard) {
  Commit(5);
  CommitAndAdd(10);
  CommitAndAdd(20, SaveKind::kIncremental);
  Commit(30);
  ASSERT_OK(store.Tag(30, "unmirrored"));
  LoseShardOne();
  EXPECT_EQ(Repair(), 20);
  EXPECT_THAT(InJob(), ElementsAre(10, 20));
  ExpectWhole(store);
  EXPECT_EQ(fs.Stat(store.ShardDir(10, 1) / LastSst(10).name)->identity,
            fs.Stat(store.ShardDir(20, 1) / LastSst(10).name)->identity);
  EXPECT_EQ(Repair(), std::nullopt);
}

TEST_F(MirrorTest, RepairKeepsTheOnlyCopyOfADamagedVersionAndSaysWhere) {
  Commit(5);
  CommitAndAdd(10);
  std::vector<std::string> said;
  const auto note = [&](const std::string& message) { said.push_back(message); };
  ASSERT_OK(RemoveAll(fs, store.ShardDir(5, 1)));
  for (const Path aside : {"/job/damaged/20", "/job/damaged/20-2"}) {
    Restart();
    Commit(20);
    const std::string sst = LastSst(20).name;
    const std::string bytes = ReadFile(fs, store.ShardDir(20, 0) / sst).value();
    ASSERT_OK(fs.Remove(store.ShardDir(20, 1) / "CURRENT"));
    EXPECT_EQ(mirror->Repair(store, kJobId, /*thorough=*/false, note).value(), 10);
    EXPECT_THAT(store.Folders().value(), ElementsAre(10));
    EXPECT_EQ(ReadFile(fs, aside / "shard-0" / sst).value_or(""), bytes);
  }
  EXPECT_THAT(said, ElementsAre(HasSubstr("/job/damaged/5;"), HasSubstr("/job/damaged/20;"),
                                HasSubstr("/job/damaged/20-2;")));
}

TEST_F(MirrorTest, OnlyFillingADirectoryWithNoJobLeavesANote) {
  CommitAndAdd(10);
  LoseShardOne();
  EXPECT_EQ(Repair(), 10);
  EXPECT_EQ(ReadRefillNote(store).value(), std::nullopt);
  ASSERT_OK(RemoveAll(fs, "/job"));
  EXPECT_EQ(mirror->Repair(store, 0).value(), 10);
  EXPECT_EQ(ReadRefillNote(store).value(), kMirrorDir);
  ASSERT_OK(RemoveRefillNote(store));
  EXPECT_EQ(ReadRefillNote(store).value(), std::nullopt);
}

TEST_F(MirrorTest, RepairRefusesTheMirrorOfACopyThatWentFurther) {
  CommitAndAdd(10);
  CommitAndAdd(30);
  ASSERT_OK(store.Remove(30));
  job.emplace(store, shard_count);  // Other shards, in the same incarnation.
  Commit(20);
  EXPECT_THAT(mirror->Repair(store, kJobId),
              StatusIs(StatusCode::kFailedPrecondition, "version 20, give a new --checkpoint-dir"));
  EXPECT_THAT(InJob(), ElementsAre(10, 20));
  EXPECT_THAT(InMirror(), ElementsAre(10, 30));
}

TEST_F(MirrorTest, RepairPutsBackALostManifestOrFolder) {
  CommitAndAdd(10);
  CommitAndAdd(20);
  for (const Path& lost : {store.ManifestPath(20), store.VersionDir(20)}) {
    ASSERT_OK(RemoveAll(fs, lost));
    EXPECT_EQ(Repair(), 20) << lost;
    ExpectWhole(store);
  }
  ASSERT_OK(WriteInPlace(fs, store.ManifestPath(20), "{"));
  EXPECT_EQ(Repair(), 20);
  ExpectWhole(store);
}

TEST_F(MirrorTest, RepairPrefersAWholeVersionThatIsNewerThanTheMirrors) {
  CommitAndAdd(10);
  Commit(20);
  Commit(30);
  ASSERT_OK(RemoveAll(fs, store.ShardDir(30, 0)));
  EXPECT_EQ(Repair(), 20);
  EXPECT_THAT(InJob(), ElementsAre(10, 20));
}

TEST_F(MirrorTest, OnlyAThoroughRepairFindsACorruptBlock) {
  CommitAndAdd(10);
  CommitAndAdd(20, SaveKind::kIncremental);
  CorruptDeeply(store.ShardDir(10, 0) / LastSst(10).name);
  EXPECT_EQ(Repair(), std::nullopt);
  EXPECT_THAT(GoodVersions(store).value(), IsEmpty());
  EXPECT_EQ(Repair(/*thorough=*/true), 20);
  EXPECT_THAT(GoodVersions(store).value(), ElementsAre(10, 20));
}

TEST_F(MirrorTest, RepairChangesNothingIfTheMirrorIsEmpty) {
  Commit(10);
  Commit(20);
  ASSERT_OK(RemoveAll(fs, store.ShardDir(20, 0)));
  EXPECT_EQ(Repair(), std::nullopt);
  EXPECT_THAT(InJob(), ElementsAre(10, 20));
}

TEST_F(MirrorTest, RepairPassesOverDamageInTheMirrorButNeverStartsAfresh) {
  CommitAndAdd(10, SaveKind::kFull);
  CommitAndAdd(20, SaveKind::kFull);
  const Path older = InPool(LastSst(10));
  CorruptDeeply(InPool(LastSst(20)));
  ASSERT_OK(RemoveAll(fs, "/job"));
  EXPECT_EQ(Repair(), 10);
  EXPECT_THAT(InMirror(), ElementsAre(10));
  ASSERT_OK(RemoveAll(fs, "/job"));
  ASSERT_OK(fs.Remove(older));
  EXPECT_THAT(mirror->Repair(store, 0), StatusIs(StatusCode::kDataLoss, older.string()));
}

// The job went back to 10 and on to 20 again, in a run that had no mirror.
class AbandonedHistoryTest : public MirrorTest {
 protected:
  void SetUp() override {
    for (const Version version : {10, 20, 30}) CommitAndAdd(version);
    ASSERT_OK(Mirrored().Tag(30, "stale"));
    for (const Version version : {20, 30}) ASSERT_OK(store.Remove(version));
    Restart();
    Commit(20);
  }
};

TEST_F(AbandonedHistoryTest, AddReplacesIt) {
  ASSERT_OK(mirror->Add(store, 20));
  EXPECT_THAT(InMirror(), ElementsAre(10, 20));
  ExpectWhole(Mirrored());
  ExpectTidy();
}

TEST_F(AbandonedHistoryTest, RepairRemovesIt) {
  EXPECT_EQ(Repair(), std::nullopt);
  EXPECT_THAT(InMirror(), ElementsAre(10));
}

TEST_F(AbandonedHistoryTest, RepairNeverPutsItBack) {
  LoseShardOne();
  EXPECT_EQ(Repair(), 10);
  EXPECT_THAT(InJob(), ElementsAre(10));
  EXPECT_THAT(InMirror(), ElementsAre(10));
}

TEST_F(MirrorTest, AClockThatWentBackMakesNothingStale) {
  CommitAndAdd(10);
  Restart();
  clock = -100;
  CommitAndAdd(20);
  ASSERT_OK(mirror->Add(store, 10));
  ASSERT_OK(store.Remove(20));
  EXPECT_EQ(Repair(), 20);
}

TEST(ChooseCheckpoints, PrefersTheJobDirectoryUnlessItLacksTheVersion) {
  const ScratchDir dir;
  const std::string job = dir.path() / "job";
  const std::string mirror = dir.path() / "mirror/";
  const std::string missing = dir.path() / "missing";
  const CheckpointStore store(job);
  TestJob model(store, 1);
  for (const Version version : {10, 20}) {
    ASSERT_OK(model.SaveAndCommit(version));
    ASSERT_OK(CheckpointMirror::Open(mirror).value()->Add(store, version));
  }
  ASSERT_OK(store.Remove(10));
  for (const char* asked : {"", "20", "30", "no-such-tag"}) {
    EXPECT_EQ(ChooseCheckpoints(job, mirror, asked).job_dir(), job) << asked;
    EXPECT_EQ(ChooseCheckpoints(missing, mirror, asked).job_dir(), mirror) << asked;
  }
  EXPECT_EQ(ChooseCheckpoints(job, missing, "10").job_dir(), job);
  for (const CheckpointStore& chosen :
       {ChooseCheckpoints(job, mirror, "10"), ChooseCheckpoints("", mirror, ""),
        ChooseCheckpoints(std::filesystem::relative(mirror), "", "")}) {
    EXPECT_EQ(ReadBlocks(chosen, 10).value(), model.blocks());
  }
}

TEST(MirrorFormat, TheGoldenFixtureOfFormatOneStillReads) {
  const CheckpointStore job(TENSORKEEP_GOLDEN_DIR "/format-1");
  const CheckpointStore mirror = OpenCheckpoints(TENSORKEEP_GOLDEN_DIR "/format-1-mirror");
  EXPECT_THAT(GoodVersions(mirror).value(), ElementsAre(10, 20));
  EXPECT_EQ(mirror.Resolve("best").value(), 10);
  for (const Version version : {10, 20}) {
    EXPECT_EQ(ReadBlocks(mirror, version).value(), ReadBlocks(job, version).value());
  }
}

}  // namespace
}  // namespace tensorkeep::checkpoint
