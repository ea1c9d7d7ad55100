#include "checkpoint/store/tags.h"
#include "checkpoint/store/verify.h"
#include "tests/checkpoint/mirror/mirrored_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using testing::ElementsAre;

// "/copy" is what "/job" was at version 10.
class CopiedJob : public testing::Test, public MirroredJob {
 protected:
  CopiedJob() : MirroredJob(1) {}

  void SetUp() override {
    CommitAndAdd(10);
    CloneTree(fs, "/job", fs, "/copy");
  }

  // In an incarnation of its own, later than all that "/job" has saved.
  void CommitIn(const CheckpointStore& other, Version version) {
    ASSERT_OK_AND_ASSIGN(Manifest manifest, TestJob(other, 1).Save(version));
    manifest.incarnation = 100 + version;
    manifest.job_id = kJobId;
    ASSERT_OK(other.Commit(manifest));
  }

  // As a new master does.
  absl::Status Start(const CheckpointStore& other, uint64_t id = kJobId) {
    OpenMirror();
    TK_RETURN_IF_ERROR(mirror->Repair(other, id).status());
    return mirror->Add(other, other.Versions()->back());
  }

  // What a mirror and a job directory were before they recorded whose the mirror is.
  void ForgetOwner() {
    const std::filesystem::path dir = kMirrorDir;
    ASSERT_OK_AND_ASSIGN(const std::vector<std::string> names, fs.List(dir));
    for (const std::string& name : names) {
      if (name.starts_with("id-")) {
        ASSERT_OK(fs.Remove(dir / name));
      }
    }
    for (const char* records : {"/job/mirrored", "/copy/mirrored"}) {
      ASSERT_OK(RemoveAll(fs, records));
    }
  }

  static auto Refused() {
    return StatusIs(absl::StatusCode::kFailedPrecondition, "give a new --checkpoint-dir");
  }
  std::vector<Version> InMirror() const { return GoodVersions(Mirrored()).value(); }

  const CheckpointStore copy_{"/copy", fs};
};

TEST_F(CopiedJob, ThatTookAnotherWayRemovesNothingOfTheOriginals) {
  CommitAndAdd(20);
  ASSERT_OK(Tags(Mirrored()).Tag(20, "shipped"));
  ASSERT_OK(fs.Rename("/job", "/on-another-machine"));
  for (const Version version : {15, 20, 25}) {
    CommitIn(copy_, version);
    EXPECT_THAT(Start(copy_), Refused()) << version;
    EXPECT_THAT(mirror->Add(copy_, version), Refused()) << version;
  }
  EXPECT_THAT(InMirror(), ElementsAre(10, 20));
  EXPECT_EQ(Mirrored().Resolve("shipped").value(), 20);
}

TEST_F(CopiedJob, IsRefusedBeforeEitherHasMovedOn) {
  EXPECT_THAT(Start(copy_), StatusIs(absl::StatusCode::kFailedPrecondition, "a copy of /job"));
  EXPECT_OK(Start(store));
}

TEST_F(CopiedJob, NeverMakesTheOriginalResumeOnItsModel) {
  ASSERT_OK(fs.Rename("/job", "/on-another-machine"));
  CommitIn(copy_, 15);
  ASSERT_OK(Start(copy_));
  ASSERT_OK(fs.Rename("/on-another-machine", "/job"));
  EXPECT_THAT(Start(store), Refused());
  EXPECT_THAT(store.Versions().value(), ElementsAre(10));
}

TEST_F(CopiedJob, ADirectoryThatMovesKeepsItsMirrorEvenIfACopyTakesItsPlace) {
  const CheckpointStore moved("/moved", fs);
  ASSERT_OK(fs.Rename("/job", "/moved"));
  ASSERT_OK(Start(moved));
  ASSERT_OK(fs.Rename("/copy", "/job"));
  CommitIn(moved, 20);
  EXPECT_OK(Start(moved));
  EXPECT_THAT(Start(store), Refused());
}

TEST_F(CopiedJob, AnEmptyDirectoryTakesTheMirrorOverOnceItHasSaved) {
  const CheckpointStore restored("/restored", fs);
  ASSERT_OK(Start(restored, /*id=*/0));
  EXPECT_OK(Start(store));
  CommitIn(restored, 20);
  EXPECT_OK(Start(restored));
  EXPECT_THAT(Start(store), Refused());
}

TEST_F(CopiedJob, TheOriginalKeepsItsMirrorThroughLossesAndRunsWithoutIt) {
  CommitAndAdd(20);
  ASSERT_OK(RemoveAll(fs, store.CheckpointsDir()));
  ASSERT_OK(Start(store));
  Restart();
  keep = 1;
  Commit(30);
  ASSERT_OK(CheckpointMirror::Open("/second", fs).value()->Add(store, 20));
  ASSERT_OK(CheckpointMirror::Open("/second", fs).value()->Add(store, 30));
  ASSERT_OK(store.Prune(1));
  EXPECT_OK(Start(store));
  EXPECT_THAT(InMirror(), ElementsAre(30));
}

TEST_F(CopiedJob, AMirrorWithNoIdRefusesADirectoryThatSharesNoCheckpointWithIt) {
  CommitAndAdd(20);
  ForgetOwner();
  CommitIn(copy_, 30);
  ASSERT_OK(copy_.Prune(1));
  EXPECT_THAT(Start(copy_), Refused());
  EXPECT_OK(Start(store));
}

TEST_F(CopiedJob, AnEmptyDirectoryGetsTheTaggedVersionsToo) {
  ASSERT_OK(Tags(store).Tag(10, "best"));
  CommitAndAdd(20);
  const CheckpointStore empty("/empty", fs);
  ASSERT_OK(Start(empty, 0));
  EXPECT_EQ(empty.Resolve("best").value(), 10);
  EXPECT_THAT(GoodVersions(empty).value(), ElementsAre(10, 20));
}

TEST_F(CopiedJob, AMirrorWithNoIdMendsItsOwnDirectoryButRefusesAnother) {
  CommitAndAdd(20);
  ForgetOwner();
  EXPECT_THAT(Start(copy_), Refused());
  CommitIn(copy_, 15);
  EXPECT_THAT(Start(copy_), Refused());
  ASSERT_OK(fs.Remove(store.ManifestPath(20)));
  EXPECT_OK(Start(store));
  EXPECT_THAT(GoodVersions(store).value(), ElementsAre(10, 20));
}

// These names are a stored format, so they are made here by hand.
TEST_F(CopiedJob, RecordsOfFormatOneStillRead) {
  ForgetOwner();
  ASSERT_OK(Touch(fs, std::filesystem::path(kMirrorDir) / "id-00000000000000ff"));
  const std::filesystem::path records = "/job/mirrored/id-00000000000000ff";
  ASSERT_OK(MakeDirectories(fs, records));
  ASSERT_OK(WriteFileAtomically(fs, records / "home", "/job/"));
  Commit(20);
  ASSERT_OK(store.Prune(1));
  EXPECT_THAT(Start(store), Refused());
  ASSERT_OK(Touch(fs, records / "10-1000000000"));
  EXPECT_OK(Start(store));
  EXPECT_THAT(fs.List(records).value(), ElementsAre("10-1000000000", "20-2000000000", "home"));
}

}  // namespace
}  // namespace tensorkeep::checkpoint
