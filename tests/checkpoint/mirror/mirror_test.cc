#include "checkpoint/store/tags.h"
#include "tests/checkpoint/mirror/mirror_fixture.h"

namespace tensorkeep::checkpoint {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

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
  EXPECT_OK(Tags(job.Mirrored()).Tag(20, "best"));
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
  for (int time = 0; time < 2; ++time) EXPECT_OK(Tags(job.Mirrored()).Tag(20, "best"));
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
  ASSERT_OK(Tags(store).Tag(10, "best"));
  CommitAndAdd(20, SaveKind::kFull);
  CheckpointPin pin = Mirrored().Pin(20).value();
  CommitAndAdd(30, SaveKind::kFull);
  CommitAndAdd(40, SaveKind::kFull);
  EXPECT_THAT(InMirror(), ElementsAre(10, 20, 40));
  ExpectWhole(Mirrored());
  pin.reset();
  ASSERT_OK(Tags(store).Untag("best"));
  ASSERT_OK(store.Prune(1));
  CommitAndAdd(50);
  EXPECT_THAT(InMirror(), ElementsAre(50));
  ExpectWhole(Mirrored());
  ExpectTidy();
}

TEST_F(MirrorTest, TagsFollowTheJobButAreNotLostWithIt) {
  CommitAndAdd(10);
  ASSERT_OK(Tags(store).Tag(10, "moves"));
  ASSERT_OK(Tags(store).Tag(10, "stays"));
  CommitAndAdd(20);
  ASSERT_OK(Tags(Mirrored()).Tag(20, "remote"));
  ASSERT_OK(Tags(store).Untag("moves"));
  ASSERT_OK(Tags(store).Tag(20, "moves"));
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
