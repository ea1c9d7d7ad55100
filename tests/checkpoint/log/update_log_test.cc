#include "tests/checkpoint/log/log_fixture.h"

namespace tensorkeep::checkpoint {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Fault = FaultFileSystem::Fault;

TEST_F(LogTest, AFullDiskRefusesARecordUntilThereIsSpace) {
  CreateSegments(1);
  const std::string before = Get(Segment(1));
  fs_.SetCapacity(fs_.used_bytes() + 10);
  EXPECT_THAT(Append(), StatusIs(StatusCode::kResourceExhausted, Segment(1).string()));
  EXPECT_THAT(log_->Roll({}, last_), StatusIs(StatusCode::kResourceExhausted, "No space"));
  EXPECT_EQ(Get(Segment(1)), before);
  fs_.SetCapacity(std::nullopt);
  ASSERT_OK(Append());
  EXPECT_EQ(Read().value(), (Versions{1, 2, 3}));
}

TEST_F(LogTest, OnNfsAFullDiskIsFoundBeforeTheAcknowledgementAndAnotherNodeHasEveryRecord) {
  fs_.WriteAsNfsDoes();
  CreateSegments(1);
  fs_.SetCapacity(fs_.used_bytes() + 10);
  EXPECT_THAT(Append(), StatusIs(StatusCode::kResourceExhausted, "No space"));
  fs_.SetCapacity(std::nullopt);
  ASSERT_OK(Append());
  log_.reset();
  fs_.DropUnsynced();
  place_.boot = kLaterBoot;
  EXPECT_EQ(Read().value(), (Versions{1, 2, 3}));
}

TEST_F(LogTest, AFullDiskDropsTheHistoryButNothingThatRecoveryNeeds) {
  CreateSegments(3);
  ASSERT_OK(log_->Trim(std::vector<uint64_t>{2, 1}, 1 << 20));
  ASSERT_THAT(place_.ListSegments().value(), ElementsAre(1, 2, 3));
  fs_.SetCapacity(fs_.used_bytes());
  ASSERT_OK(Append());
  EXPECT_THAT(Append(1000), StatusIs(StatusCode::kResourceExhausted, "send it again"));
  EXPECT_THAT(place_.ListSegments().value(), ElementsAre(2, 3));
  EXPECT_EQ(Read(2).value(), (Versions{3, 4, 5, 6, 7}));
}

TEST_F(LogTest, AFailedSyncOrCutRefusesAllLaterRecords) {
  for (const auto& [operations, fault] : {std::pair(1, Fault::kOneError), {0, Fault::kCrash}}) {
    CreateSegments(1, Durability::kDisk);
    fs_.FailAfter(operations, fault);
    EXPECT_FALSE(Append().ok());
    fs_.Heal();
    EXPECT_THAT(Append(), StatusIs(StatusCode::kUnknown, "restart the shard"));
    EXPECT_FALSE(log_->Roll({}, last_).ok());
    EXPECT_FALSE(log_->Close().ok());
    EXPECT_EQ(Read().value(), (Versions{1, 2}));
  }
}

TEST_F(LogTest, AtProcessNeitherARecordNorARollIsSynced) {
  Create();
  ASSERT_OK(fs_.Sync(Segment(1)));
  ASSERT_OK(fs_.Sync(place_.Folder()));
  ASSERT_OK(Append());
  ASSERT_OK(log_->Roll({}, last_));
  log_.reset();
  fs_.DropUnsynced();
  EXPECT_THAT(place_.ListSegments().value(), ElementsAre(1));
  EXPECT_EQ(Read().value(), Versions{});
}

TEST_F(LogTest, OpeningAtDiskSyncsWhatIsThere) {
  CreateSegments(2);
  ASSERT_OK(Resume(Durability::kDisk));
  log_.reset();
  fs_.DropUnsynced();
  place_.boot = kLaterBoot;
  EXPECT_EQ(Read().value(), (Versions{1, 2, 3, 4}));
}

TEST_F(LogTest, HistoryIsDroppedByWholeIntervalsOldestFirst) {
  CreateSegments(6);
  const uint64_t segment_bytes = Get(Segment(1)).size();
  const uint64_t all_bytes = log_->needed_bytes();
  ASSERT_OK(log_->Trim(std::vector<uint64_t>{6, 4, 2, 1}, 3 * segment_bytes));
  EXPECT_THAT(place_.ListSegments().value(), ElementsAre(4, 5, 6));
  EXPECT_EQ(log_->needed_bytes(), all_bytes / 6);
}

TEST_F(LogTest, ARemovedFolderIsMadeAgainWithAGapUntilACheckpointCoversIt) {
  CreateSegments(1);
  ASSERT_OK(RemoveAll(fs_, "/job/shards"));
  ASSERT_OK(log_->CheckFiles());
  EXPECT_TRUE(log_->has_gap());
  ASSERT_OK(log_->Roll({}, last_));
  ASSERT_OK(Append());
  EXPECT_THAT(Read(), IsLoss("00000001.log is missing"));
  EXPECT_EQ(Read(2).value(), Versions{3});
  EXPECT_FALSE(ShardLock::Take(place_.store, place_.shard, absl::ZeroDuration()).ok());
  EXPECT_TRUE(log_->has_gap());
  ASSERT_OK(log_->Trim(std::vector<uint64_t>{2}, 0));
  EXPECT_FALSE(log_->has_gap());
}

TEST_F(LogTest, AWriterWhoseFolderWasRemovedLeavesItsSuccessorsLogAlone) {
  CreateSegments(2);
  const std::unique_ptr<UpdateLog> old = std::move(log_);
  ASSERT_OK(RemoveAll(fs_, "/job/shards"));
  place_.incarnation = 0xdef;
  CreateSegments(2);
  EXPECT_THAT(old->Roll({}, 4), StatusIs(StatusCode::kUnavailable, "held by another"));
  EXPECT_OK(old->Trim(std::vector<uint64_t>{2}, 0));
  EXPECT_FALSE(old->Close().ok());
  EXPECT_EQ(Read().value(), (Versions{1, 2, 3, 4}));
}

TEST_F(LogTest, ASuccessorWaitsForTheLock) {
  Create();
  const int64_t before = fs_.operations();
  auto successor = std::async(std::launch::async, [&] {
    return ShardLock::Take(place_.store, place_.shard, absl::Minutes(2)).status();
  });
  ASSERT_TRUE(Eventually([&] { return fs_.operations() > before + 2; }));
  EXPECT_EQ(successor.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  log_.reset();
  EXPECT_OK(successor.get());
}

TEST_F(LogTest, AReaderBesideTheWriterEndsWhereTheLogDid) {
  CreateSegments(1);
  ASSERT_OK_AND_ASSIGN(LogReader reader, LogReader::Open(place_));
  ASSERT_OK(log_->Roll({}, last_));
  ASSERT_OK(Append());
  EXPECT_EQ(reader.LastVersion().value(), 2);
  EXPECT_EQ(ReadToEnd(reader, 1).value().size(), 2);
}

TEST(Log, KeepsAPushWithMorePiecesThanOneWriteAndMoreOperationsThanOneMessage) {
  const ScratchDir dir;
  const LogPlace place{CheckpointStore(dir.path())};
  std::mt19937_64 random(1);
  Push push = PushNumber(1, 100'000);
  push.operations[0].values = Fragmented(push.operations[0].values, random, 200);
  push.operations.resize((1 << 16) + 1, {.tensor = "t"});
  ASSERT_OK(
      UpdateLog::Create(place, LockOf(place), Durability::kProcess, 1, 0).value()->Append(push, 1));
  ASSERT_OK_AND_ASSIGN(const std::vector<LogEntry> entries, ReadLog(place));
  const std::vector<Operation>& operations = std::get<Push>(entries.at(0).record).operations;
  ASSERT_EQ(operations.size(), push.operations.size());
  EXPECT_TRUE(operations[0].values.ToVector<float>() == std::vector<float>(100'000, 1));
}

}  // namespace
}  // namespace tensorkeep::checkpoint
