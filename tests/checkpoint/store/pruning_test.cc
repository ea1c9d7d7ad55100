#include "checkpoint/mirror/view.h"
#include "checkpoint/store/verify.h"
#include "tests/checkpoint/mirror/mirrored_job.h"
#include "tests/checkpoint/support/shared_storage.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class PruningTest : public testing::Test, public MirroredJob {
 protected:
  PruningTest() : MirroredJob(1) {}

  void CorruptInMirror(Version version) {
    CorruptDeeply(PoolDir(kMirrorDir) / PoolName(LastSst(version)));
  }
};

TEST_F(PruningTest, AFlippedBitInASharedFileNeverCostsTheLastGoodVersion) {
  Commit(1);
  job->SetUsers(4000, 0);  // Adding to a database reads the blocks at the ends of its files.
  Commit(2, SaveKind::kFull);
  CorruptDeeply(store.ShardDir(2, 0) / LastSst(2).name, LastSst(2).size / 2);
  for (const Version version : {3, 4, 5}) {
    Commit(version, SaveKind::kIncremental);
    ASSERT_OK(store.Prune(2));
    ASSERT_THAT(GoodVersions(store).value(), ElementsAre(1)) << version;
  }
  for (const Version version : {6, 7}) Commit(version, SaveKind::kFull);
  ASSERT_OK(store.Prune(2));
  EXPECT_THAT(store.Versions().value(), ElementsAre(6, 7));
}

TEST_F(PruningTest, AFlippedBitInAnIncrementNeverCostsTheVersionBeforeIt) {
  Commit(1);
  job->SetUsers(150, 7);
  Commit(2, SaveKind::kIncremental);
  CorruptDeeply(store.ShardDir(2, 0) / LastSst(2).name);
  EXPECT_THAT(store.Prune(1).value(), IsEmpty());
}

TEST_F(PruningTest, PruningReadsOnlyWhatTheRemovedVersionLacked) {
  Restart();
  job->SetUsers(20'000, 0);
  Commit(1);
  Commit(2, SaveKind::kIncremental);
  ProxyFileSystem counted(fs);
  EXPECT_THAT(CheckpointStore("/job", counted).Prune(1).value(), ElementsAre(1));
  EXPECT_LT(counted.bytes_read(), store.ReadManifest(2)->size() / 10);
}

TEST_F(PruningTest, AMirrorKeepsItsLastGoodVersionToo) {
  keep = 2;
  CommitAndAdd(1);
  CommitAndAdd(2, SaveKind::kFull);
  CorruptInMirror(2);
  Commit(3, SaveKind::kFull);
  ASSERT_OK(mirror->Add(store, 3));
  EXPECT_THAT(GoodVersions(Mirrored()).value(), ElementsAre(1, 3));
}

TEST_F(PruningTest, AFlippedBitInAMirrorsSharedFileIsMendedFromTheJobDirectory) {
  keep = 2;
  CommitAndAdd(1);
  CorruptInMirror(1);
  for (const Version version : {2, 3}) CommitAndAdd(version, SaveKind::kIncremental);
  EXPECT_THAT(GoodVersions(Mirrored()).value(), ElementsAre(2, 3));
  ExpectTidy();
}

}  // namespace
}  // namespace tensorkeep::checkpoint
