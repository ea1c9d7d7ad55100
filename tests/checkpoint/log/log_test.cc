#include <cstring>
#include <future>
#include <random>

#include "checkpoint/log/reader.h"
#include "checkpoint/log/update_log.h"
#include "core/cluster.h"
#include "core/hash.h"
#include "core/push_id.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/support/fragments.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Fault = FaultFileSystem::Fault;
using Path = std::filesystem::path;
using Versions = std::vector<Version>;

constexpr IncarnationId kIncarnation = 0xabc;
constexpr uint64_t kBoot = 1;
constexpr uint64_t kLaterBoot = 2;

Operation Rows(OperationKind kind, std::vector<int64_t> ids, std::vector<float> values) {
  return {kind, "users", base::Bytes::Own(std::move(ids)), base::Bytes::Own(std::move(values))};
}

Push PushNumber(int64_t number, size_t floats = 2) {
  return {StreamPosition{7, number},
          std::nullopt,
          {Rows(OperationKind::kGradient, {number}, std::vector<float>(floats, 1))}};
}

ShardLock LockOf(const LogPlace& place) {
  return ShardLock::Take(place.store, place.shard, absl::ZeroDuration()).value();
}

absl::StatusOr<std::vector<LogEntry>> ReadToEnd(LogReader& reader, uint64_t segment) {
  TK_RETURN_IF_ERROR(reader.CheckComplete());
  TK_RETURN_IF_ERROR(reader.Seek(segment));
  for (std::vector<LogEntry> entries;;) {
    TK_ASSIGN_OR_RETURN(std::optional<LogEntry> entry, reader.Next());
    if (!entry) return entries;
    entries.push_back(*std::move(entry));
  }
}

absl::StatusOr<std::vector<LogEntry>> ReadLog(const LogPlace& place,
                                              uint64_t segment = kFirstSegment) {
  TK_ASSIGN_OR_RETURN(LogReader reader, LogReader::Open(place));
  return ReadToEnd(reader, segment);
}

// A log in which push N leads to version N.
class LogTest : public testing::Test {
 protected:
  void Create(Durability durability = Durability::kProcess) {
    log_.reset();
    ASSERT_OK_AND_ASSIGN(log_, UpdateLog::Create(place_, LockOf(place_), durability, 1, 0));
    last_ = 0;
  }

  absl::Status Resume(Durability durability = Durability::kProcess) {
    log_.reset();
    TK_ASSIGN_OR_RETURN(LogReader reader, LogReader::Open(place_));
    TK_ASSIGN_OR_RETURN(const std::vector<LogEntry> entries, ReadToEnd(reader, 1));
    last_ = entries.empty() ? 0 : entries.back().version;
    TK_ASSIGN_OR_RETURN(log_, UpdateLog::Resume(reader, LockOf(place_), durability, 1));
    return absl::OkStatus();
  }

  absl::Status Append(size_t floats = 2) {
    TK_RETURN_IF_ERROR(log_->Append(PushNumber(last_ + 1, floats), last_ + 1));
    ++last_;
    return absl::OkStatus();
  }

  // Each segment gets two pushes.
  void CreateSegments(int count, Durability durability = Durability::kProcess) {
    Create(durability);
    for (int segment = 1; segment <= count; ++segment) {
      if (segment > 1) {
        ASSERT_OK(log_->Roll({}, last_));
      }
      for (int push = 0; push < 2; ++push) ASSERT_OK(Append());
    }
  }

  absl::StatusOr<Versions> Read(uint64_t segment = kFirstSegment) const {
    TK_ASSIGN_OR_RETURN(const std::vector<LogEntry> entries, ReadLog(place_, segment));
    Versions versions;
    for (const LogEntry& entry : entries) versions.push_back(entry.version);
    return versions;
  }

  uint64_t OffsetOf(Version version) const {
    return ReadLog(place_).value().at(version - 1).position.offset;
  }
  std::string Get(const Path& path) { return ReadFile(fs_, path).value(); }
  void Put(const Path& path, const std::string& contents) {
    ASSERT_OK(fs_.Create(path).value()->Append(std::as_bytes(std::span(contents))));
  }
  static std::string Flipped(std::string contents, size_t at) {
    contents.at(at) ^= 0x10;
    return contents;
  }
  Path Segment(uint64_t number) const { return place_.SegmentPath(number); }
  static auto IsLoss(const std::string& text) { return StatusIs(StatusCode::kDataLoss, text); }

  FaultFileSystem fs_;
  LogPlace place_{CheckpointStore("/job", fs_), 3, kIncarnation, kBoot};
  std::unique_ptr<UpdateLog> log_;
  Version last_ = 0;
};

TEST_F(LogTest, ARecordTornAtAnyByteIsCutOffAndTheLogGoesOn) {
  CreateSegments(2);
  const std::string length = Get(place_.LengthPath());
  ASSERT_OK(Append());
  const std::string whole = Get(Segment(2));
  for (size_t size = OffsetOf(5); size < whole.size(); ++size) {
    SCOPED_TRACE(size);
    Put(Segment(2), whole.substr(0, size));
    Put(place_.LengthPath(), length);
    ASSERT_OK(Resume());
    ASSERT_OK(Append());
    ASSERT_EQ(Read().value(), (Versions{1, 2, 3, 4, 5}));
  }
}

TEST_F(LogTest, AnOpenLogCutShortOfAnAcknowledgedRecordIsLoss) {
  for (const Durability durability : {Durability::kProcess, Durability::kDisk}) {
    CreateSegments(2, durability);
    const std::string whole = Get(Segment(2));
    for (size_t size = 0; size < whole.size(); ++size) {
      Put(Segment(2), whole.substr(0, size));
      ASSERT_THAT(Read(), IsLoss("00000002.log is damaged at offset")) << size;
      Put(Segment(2), whole.substr(0, size) + std::string(whole.size() - size, 'x'));
      ASSERT_THAT(Read(), IsLoss("00000002.log is damaged at offset")) << size;
    }
  }
}

TEST_F(LogTest, ADamagedOrMissingLengthLosesNothing) {
  CreateSegments(1);
  const std::string whole = Get(place_.LengthPath());
  for (size_t at = 0; at < whole.size(); ++at) {
    Put(place_.LengthPath(), Flipped(whole, at));
    ASSERT_EQ(Read().value(), (Versions{1, 2}));
  }
  ASSERT_OK(fs_.Remove(place_.LengthPath()));
  EXPECT_EQ(Read().value(), (Versions{1, 2}));
}

TEST_F(LogTest, JunkAfterTheLastRecordIsCutOff) {
  CreateSegments(1);
  const std::string whole = Get(Segment(1));
  for (const std::string& junk : {std::string(5000, '\0'), std::string(77, 'x'), whole}) {
    Put(Segment(1), whole + junk);
    ASSERT_OK(Resume());
    EXPECT_EQ(Get(Segment(1)), whole);
  }
}

TEST_F(LogTest, AnyDamagedByteOfAWholeRecordIsLossNamingFileAndOffset) {
  CreateSegments(2);
  const std::vector<LogEntry> entries = ReadLog(place_).value();
  for (const LogEntry& entry : entries) {
    const Path path = Segment(entry.position.segment);
    const std::string whole = Get(path);
    for (uint64_t at = 0; at < entry.bytes; ++at) {
      Put(path, Flipped(whole, entry.position.offset + at));
      ASSERT_THAT(Read(), IsLoss(absl::StrCat(path.string(), " is damaged at offset ",
                                              entry.position.offset)))
          << "byte " << at;
    }
    Put(path, whole);
  }
}

TEST_F(LogTest, AfterAMachineCrashOnlyTheLastRecordMayHaveHoles) {
  Create(Durability::kDisk);
  ASSERT_OK(Append());
  const std::string length = Get(place_.LengthPath());
  ASSERT_OK(Append());
  Put(place_.LengthPath(), length);  // The second was never acknowledged.
  const std::string whole = Get(Segment(1));
  const uint64_t second = OffsetOf(2);
  place_.boot = kLaterBoot;
  Put(Segment(1), Flipped(whole, whole.size() - 1));
  EXPECT_EQ(Read().value(), Versions{1});
  Put(Segment(1), Flipped(whole, second - 1));
  EXPECT_THAT(Read(), IsLoss("00000001.log is damaged"));
}

TEST_F(LogTest, ADamagedStartOfASegmentIsLoss) {
  CreateSegments(2);
  const std::string whole = Get(Segment(2));
  for (size_t at = 0; at < LogSegment::kFirstOffset; ++at) {
    Put(Segment(2), Flipped(whole, at));
    ASSERT_THAT(Read(), IsLoss("00000002.log is damaged at offset 0"));
    Put(Segment(2), whole.substr(0, at));
    ASSERT_THAT(Read(), IsLoss("00000002.log is damaged at offset 0"));
  }
}

TEST_F(LogTest, AnEarlierSegmentTruncatedAtAnyByteIsLoss) {
  CreateSegments(2);
  const std::string whole = Get(Segment(1));
  for (size_t size = 0; size < whole.size() - kRecordHeaderBytes; ++size) {
    Put(Segment(1), whole.substr(0, size));
    ASSERT_THAT(Read(), IsLoss("00000001.log is damaged at offset")) << size;
  }
}

TEST_F(LogTest, AClosedLogTruncatedAtAnyByteIsLoss) {
  CreateSegments(1);
  ASSERT_OK(log_->Close());
  const std::string whole = Get(Segment(1));
  for (size_t size = 0; size < whole.size(); ++size) {
    Put(Segment(1), whole.substr(0, size));
    ASSERT_THAT(Read(), IsLoss("00000001.log is damaged at offset")) << size;
  }
}

TEST_F(LogTest, AMissingFirstMiddleOrLastSegmentIsLoss) {
  for (const uint64_t segment : {1, 2, 3}) {
    CreateSegments(3);
    ASSERT_OK(fs_.Remove(Segment(segment)));
    EXPECT_THAT(Read(), IsLoss(Segment(segment).string() + " is missing"));
  }
}

TEST_F(LogTest, AMissingFolderIsLoss) {
  EXPECT_THAT(Read(), IsLoss("/job/shards/3/log is missing"));
}

TEST_F(LogTest, AMissingOrDamagedHeadIsLoss) {
  CreateSegments(1);
  const std::string whole = Get(place_.HeadPath());
  for (size_t at = 0; at < whole.size(); ++at) {
    Put(place_.HeadPath(), Flipped(whole, at));
    ASSERT_THAT(Read(), IsLoss("head is corrupt"));
    Put(place_.HeadPath(), whole.substr(0, at));
    ASSERT_THAT(Read(), IsLoss("head is corrupt"));
  }
  ASSERT_OK(fs_.Remove(place_.HeadPath()));
  EXPECT_THAT(Read(), IsLoss("head is missing"));
}

TEST_F(LogTest, AnotherIncarnationsHeadOrSegmentIsLoss) {
  CreateSegments(1);
  const std::string old_segment = Get(Segment(1));
  place_.incarnation = 0xdef;
  EXPECT_THAT(Read(), IsLoss("head is of incarnation 0000000000000abc"));
  CreateSegments(1);
  Put(Segment(1), old_segment);
  EXPECT_THAT(Read(), IsLoss("00000001.log is of incarnation 0000000000000abc"));
}

TEST_F(LogTest, AnotherShardsLogIsLoss) {
  CreateSegments(1);
  ASSERT_OK(fs_.Rename("/job/shards/3", "/job/shards/4"));
  place_.shard = 4;
  EXPECT_THAT(Read(), IsLoss("is of shard 3, not 4"));
}

TEST_F(LogTest, AnUnsyncedLogThatWasOpenWhenTheMachineStoppedIsLoss) {
  CreateSegments(2);
  ASSERT_OK(log_->Close());
  log_.reset();
  fs_.DropUnsynced();
  place_.boot = kLaterBoot;
  EXPECT_EQ(Read().value(), (Versions{1, 2, 3, 4}));

  ASSERT_OK(Resume());
  ASSERT_OK(Append());
  log_.reset();
  fs_.DropUnsynced();
  place_.boot = kLaterBoot + 1;
  EXPECT_THAT(Read(), IsLoss("--durability process"));
}

TEST_F(LogTest, ANewerFormatIsRefusedAndIsNotLoss) {
  CreateSegments(1);
  const LogPosition second{1, OffsetOf(2)};
  for (const auto& [path, at] :
       {std::pair(Segment(1), second), std::pair(place_.HeadPath(), LogPosition{})}) {
    std::string contents = Get(path);
    RecordHeader header;
    std::memcpy(static_cast<void*>(&header), &contents[at.offset], sizeof(header));
    ++header.format;
    header.checksum = HashBytes(std::as_bytes(std::span(&header, 1)).first(32),
                                HashCombine(at.segment, at.offset));
    std::memcpy(&contents[at.offset], &header, sizeof(header));
    Put(path, contents);
    EXPECT_THAT(Read(),
                StatusIs(StatusCode::kFailedPrecondition, path.string() + " is in log format 3"));
  }
}

TEST_F(LogTest, AnErrorInReadingIsNotLoss) {
  CreateSegments(2);
  for (int64_t operations = 0;; ++operations) {
    fs_.FailAfter(operations, Fault::kOneError);
    const absl::Status status = Read().status();
    if (!fs_.failed()) break;
    ASSERT_THAT(status, StatusIs(StatusCode::kUnknown, "Input/output error"));
  }
}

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

// One of each kind, with every field set.
std::vector<LogRecord> GoldenRecords() {
  Operation gradient = Rows(OperationKind::kGradient, {-1, 5}, {0.5, 1.5});
  gradient.learning_rate = 0.25;
  return {ValuesStaged{9, {Rows(OperationKind::kAssign, {0}, {3})}},
          TensorDeclared{TensorSpec::Dense("users", {1}, {.learning_rate = 2}), 9, true},
          RatesOpen{{"a", "b"}},
          StreamOpened{LeasedStream(1)},
          Push{StreamPosition{LeasedStream(1), 1}, 0, {gradient}},
          Push{StepSlot{1, 2, 3, 4}, std::nullopt, {Rows(OperationKind::kDelete, {5}, {})}},
          StreamSealed{LeasedStream(1)},
          StreamClosed{LeasedStream(1), {2, {"users"}}}};
}

// Format 2 adds these.
std::vector<LogRecord> GoldenRecordsOfFormat2() {
  const Receipt receipt = {StepSlot{1, 2, 3, 4}, 77};
  const Push push = {receipt.id, 1, {Rows(OperationKind::kDelete, {5}, {})}, receipt.fingerprint};
  std::vector<LogRecord> records = GoldenRecords();
  records.insert(records.end(), {push, PushPrepared{push}, PushCommitted{receipt},
                                 PushDiscarded{receipt}, KeptReceipts{{receipt}, 1, true}});
  return records;
}

Path GoldenLog(uint32_t format) {
  return Path(TENSORKEEP_GOLDEN_DIR) / absl::StrCat("log-format-", format);
}

TEST(Log, ReadsTheGoldenLogs) {
  for (const uint32_t format : {1, 2}) {
    const LogPlace place{CheckpointStore(GoldenLog(format)), 3, kIncarnation};
    ASSERT_OK_AND_ASSIGN(const std::vector<LogEntry> entries, ReadLog(place));
    const std::vector<LogRecord> records = format == 1 ? GoldenRecords() : GoldenRecordsOfFormat2();
    ASSERT_EQ(entries.size(), records.size());
    for (size_t i = 0; i < records.size(); ++i) {
      EXPECT_EQ(entries[i].record.index(), records[i].index());
      EXPECT_EQ(EncodeRecord(entries[i].record).ToString(), EncodeRecord(records[i]).ToString());
    }
  }
}

TEST(Log, GoesOnFromAFormat1Log) {
  const ScratchDir dir;
  std::filesystem::copy(GoldenLog(1), dir.path(), std::filesystem::copy_options::recursive);
  const LogPlace place{CheckpointStore(dir.path()), 3, kIncarnation};
  ASSERT_OK_AND_ASSIGN(LogReader reader, LogReader::Open(place));
  ASSERT_OK(ReadToEnd(reader, 1));
  ASSERT_OK_AND_ASSIGN(auto log, UpdateLog::Resume(reader, LockOf(place), Durability::kProcess, 1));
  ASSERT_OK(log->Append(GoldenRecordsOfFormat2().back(), 2));
  EXPECT_EQ(ReadLog(place).value().size(), GoldenRecords().size() + 1);
}

TEST_F(LogTest, WritesTheGoldenLogByteForByte) {
  const std::vector<LogRecord> records = GoldenRecordsOfFormat2();
  Create();
  for (size_t i = 0; i < 5; ++i) ASSERT_OK(log_->Append(records[i], i == 4 ? 1 : 0));
  ASSERT_OK(log_->Roll(std::span(records).subspan(5, 2), 1));
  for (size_t i = 7; i < records.size(); ++i) ASSERT_OK(log_->Append(records[i], 2));
  ASSERT_OK(log_->Close());
  for (const char* name : {"head", "length", "00000001.log", "00000002.log"}) {
    EXPECT_EQ(Get(place_.Folder() / name),
              FileContent(GoldenLog(kLogFormat) / "shards/3/log" / name));
  }
}

}  // namespace
}  // namespace tensorkeep::checkpoint
