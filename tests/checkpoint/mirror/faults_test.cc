#include "checkpoint/store/tags.h"
#include "tests/checkpoint/mirror/mirrored_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using Fault = FaultFileSystem::Fault;
using testing::AnyOf;
using testing::ElementsAre;

// Which must all pass a quick look. No fault here can change the middle of a file alone.
std::vector<Version> WholeVersions(const CheckpointStore& store) {
  EXPECT_OK(store.CheckForLostManifests());
  const std::vector<CheckpointInfo> list = store.List().value();
  std::vector<Version> versions;
  for (const CheckpointInfo& info : list) {
    EXPECT_OK(info.manifest);
    versions.push_back(info.version);
  }
  return versions;
}

class MirrorFaultTest : public testing::TestWithParam<Fault> {
 protected:
  // Runs `act` on copies of `start_`, with the fault at each file operation in turn. Then calls
  // check(job, whether `act` succeeded).
  template <class Act, class Check>
  void AtEachOperation(Act act, Check check) {
    int64_t operations = 0;
    for (bool failed = true; failed && !HasFailure(); ++operations) {
      SCOPED_TRACE(absl::StrCat("fault, and seed, at operation ", operations));
      MirroredJob job(1);
      CloneTree(start_.fs, "/", job.fs, "/");
      job.states = start_.states;
      job.fs.FailAfter(operations, GetParam());
      const bool done = act(job).ok();
      failed = job.fs.failed();
      EXPECT_TRUE(done || failed);
      if (GetParam() == Fault::kCrash) CutPower(job, operations);
      job.fs.Heal();
      check(job, done);
      if (failed) continue;
      job.ExpectWhole(job.store);
      job.ExpectWhole(job.Mirrored());
    }
    EXPECT_GT(operations, 30);
  }

  // With an even seed, a random half of what was not synced survives.
  static void CutPower(MirroredJob& job, uint64_t seed) {
    job.mirror.reset();
    job.fs.DropUnsynced(seed % 2 == 0 ? std::optional(seed) : std::nullopt);
    job.OpenMirror();
  }

  void ExpectTheNextRepairToLeave(const std::vector<Version>& versions) {
    const auto repair = [](MirroredJob& job) { return job.mirror->Repair(job.store, job.job_id); };
    AtEachOperation(repair, [&](MirroredJob& job, bool done) {
      if (!done) {
        ASSERT_OK(repair(job));
      }
      EXPECT_OK(job.store.RemoveUncommitted());
      EXPECT_EQ(WholeVersions(job.store), versions);
      EXPECT_EQ(job.Mirrored().Versions().value(), versions);
    });
  }

  MirroredJob start_{1};
};

TEST_P(MirrorFaultTest, AnAddThatIsCutShortHarmsNoVersionAndIsClearedAway) {
  start_.keep = 1;
  start_.CommitAndAdd(10);
  start_.Commit(20, SaveKind::kIncremental);
  ASSERT_OK(Tags(start_.store).Tag(20, "best"));
  const auto add = [](MirroredJob& job) { return job.mirror->Add(job.store, 20); };
  AtEachOperation(add, [&](MirroredJob& job, bool done) {
    const std::vector<Version> versions = WholeVersions(job.Mirrored());
    ASSERT_THAT(versions, AnyOf(ElementsAre(10), ElementsAre(10, 20), ElementsAre(20)));
    EXPECT_TRUE(!done || versions.back() == 20);
    ASSERT_OK(add(job));
    job.ExpectTidy();
    CutPower(job, 1);
    EXPECT_THAT(WholeVersions(job.Mirrored()), ElementsAre(20));
    EXPECT_EQ(job.Mirrored().Resolve("best").value(), 20);
  });
}

TEST_P(MirrorFaultTest, ATagThatMovesAlwaysNamesOneVersionAndAnErrorLeavesItWhereItWas) {
  for (const Version version : {10, 20}) start_.CommitAndAdd(version);
  for (const auto& way : {std::pair<Version, Version>(10, 20), {20, 10}}) {
    ASSERT_OK(Tags(start_.store).Tag(way.first, "best", /*move=*/true));
    const auto move = [&](MirroredJob& job) {
      return Tags(job.store).Tag(way.second, "best", true);
    };
    AtEachOperation(move, [&](MirroredJob& job, bool done) {
      ASSERT_OK_AND_ASSIGN(const Version named, job.store.Resolve("best"));
      if (done || GetParam() == Fault::kOneError) {
        EXPECT_EQ(named, done ? way.second : way.first);
      }
      const std::vector<CheckpointInfo> list = job.store.List().value();
      for (const CheckpointInfo& info : list) EXPECT_EQ(info.tags.empty(), info.version != named);
      ASSERT_OK(Tags(job.store).Untag("best"));
      EXPECT_FALSE(job.store.Resolve("best").ok());
    });
  }
}

TEST_P(MirrorFaultTest, ATagThatMovesIsNeverMissingFromTheMirror) {
  start_.keep = 1;
  start_.Commit(10);
  ASSERT_OK(Tags(start_.store).Tag(10, "best"));
  start_.CommitAndAdd(20, SaveKind::kIncremental);
  ASSERT_OK(Tags(start_.store).Tag(20, "best", /*move=*/true));
  const auto add = [](MirroredJob& job) { return job.mirror->Add(job.store, 20); };
  AtEachOperation(add, [&](MirroredJob& job, bool) {
    ASSERT_OK(job.Mirrored().Resolve("best"));
    ASSERT_OK(add(job));
    EXPECT_EQ(job.Mirrored().Resolve("best").value(), 20);
    EXPECT_THAT(WholeVersions(job.Mirrored()), ElementsAre(20));
  });
}

TEST_P(MirrorFaultTest, ARepairOfALostShardThatIsCutShortIsFinishedByTheNext) {
  start_.CommitAndAdd(10);
  start_.CommitAndAdd(20, SaveKind::kIncremental);
  start_.Commit(30, SaveKind::kIncremental);
  for (const Version version : {10, 20, 30}) {
    ASSERT_OK(RemoveAll(start_.fs, start_.store.ShardDir(version, 0)));
  }
  ExpectTheNextRepairToLeave({10, 20});
}

TEST_P(MirrorFaultTest, ARepairOfALostDirectoryThatIsCutShortIsFinishedByTheNext) {
  start_.CommitAndAdd(10);
  ASSERT_OK(RemoveAll(start_.fs, "/job"));
  ExpectTheNextRepairToLeave({10});
}

TEST_P(MirrorFaultTest, NoVersionReachesALostDirectoryBeforeTheNoteThatItWasRestored) {
  start_.CommitAndAdd(10);
  ASSERT_OK(RemoveAll(start_.fs, "/job"));
  AtEachOperation(
      [](MirroredJob& job) { return job.mirror->Repair(job.store, 0); },
      [](MirroredJob& job, bool) {
        EXPECT_TRUE(job.store.Folders().value().empty() || ReadRestoredNote(job.store).value());
      });
}

INSTANTIATE_TEST_SUITE_P(Faults, MirrorFaultTest, testing::Values(Fault::kOneError, Fault::kCrash));

}  // namespace
}  // namespace tensorkeep::checkpoint
