#include "checkpoint/store/tags.h"
#include "tests/checkpoint/mirror/mirror_fixture.h"

namespace tensorkeep::checkpoint {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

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
  ASSERT_OK(Tags(store).Tag(30, "unmirrored"));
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
  EXPECT_EQ(ReadRestoredNote(store).value(), std::nullopt);
  ASSERT_OK(RemoveAll(fs, "/job"));
  EXPECT_EQ(mirror->Repair(store, 0).value(), 10);
  EXPECT_EQ(ReadRestoredNote(store).value(), kMirrorDir);
  ASSERT_OK(RemoveRestoredNote(store));
  EXPECT_EQ(ReadRestoredNote(store).value(), std::nullopt);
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
    ASSERT_OK(Tags(Mirrored()).Tag(30, "stale"));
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

}  // namespace
}  // namespace tensorkeep::checkpoint
