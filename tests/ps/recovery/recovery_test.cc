#include "checkpoint/mirror/mirror.h"
#include "core/cluster.h"
#include "tests/ps/logged_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Kind = checkpoint::RestoreOptions::Kind;
using Outcome = LoggedJob::Outcome;

const TensorSpec kLoggedTable =
    TensorSpec::Table("t", 3, DefaultOptimizer(OptimizerKind::kAdagrad, 1));
const TensorSpec kLateTable = TensorSpec::Table("late", 1, {.learning_rate = 1});

MATCHER_P(IsLossOf, text, "") {
  return IsLostLog(arg) &&
         ExplainMatchResult(StatusIs(StatusCode::kDataLoss, text), arg, result_listener);
}

// One shard, with a table and in async mode a stream.
class RecoveryTest : public testing::Test {
 protected:
  explicit RecoveryTest(Mode mode = Mode::kSync) : job_(mode, 1) {}

  void Start() {
    ASSERT_OK(job_.Start());
    ASSERT_OK(job_.Declare(kLoggedTable));
    if (job_.options.settings.mode == Mode::kSync) return;
    ASSERT_OK(job_[0].streams().Open(1));
  }

  std::vector<Push> NextPush(const TensorSpec& tensor = kLoggedTable) {
    const Version version = job_[0].version();
    const bool sync = job_.options.settings.mode == Mode::kSync;
    return job_.RandomPush(sync ? PushId(StepSlot{version}) : StreamPosition{1, version + 1},
                           {tensor}, random_);
  }
  absl::Status Step(const TensorSpec& tensor = kLoggedTable) { return job_.Send(NextPush(tensor)); }

  void StepAndSave(int times, Outcome outcome = Outcome::kCommitted) {
    for (int i = 0; i < times; ++i) {
      ASSERT_OK(Step());
      ASSERT_OK(job_.Checkpoint(outcome));
    }
  }

  void ExpectRecovery(const std::string& description) {
    const std::string state = job_.State();
    ASSERT_OK(job_.Restart(0));
    EXPECT_EQ(job_.State(), state);
    EXPECT_THAT(job_.description(0), HasSubstr(description));
  }

  // A new incarnation, from version 1 of an earlier job in "/first".
  void StartFromAnotherJob(Kind kind) {
    Start();
    ASSERT_OK(job_.Declare(kLateTable));
    ASSERT_OK(Step(kLateTable));
    ASSERT_OK(job_.Checkpoint());
    job_.Kill();
    ASSERT_OK(job_.fs.Rename("/job", "/first"));
    job_.options.restore = {kind, "/first", 1};
    job_.options.new_log = true;
    ++job_.options.incarnation;
    Start();
  }

  void Remove(const std::filesystem::path& path) {
    ASSERT_OK(checkpoint::RemoveAll(job_.fs, path));
  }
  std::vector<uint64_t> Segments() { return job_.place().ListSegments().value(); }

  LoggedJob job_;
  std::mt19937_64 random_{1};
};

class AsyncRecoveryTest : public RecoveryTest {
 protected:
  AsyncRecoveryTest() : RecoveryTest(Mode::kAsync) {}
};

TEST_F(RecoveryTest, TheBaseIsTheNewestPermanentCheckpointOfTheIncarnation) {
  Start();
  ASSERT_OK(Step());
  ExpectRecovery("started empty, then replayed 2 records");
  StepAndSave(2);
  StepAndSave(1, Outcome::kTemporary);
  ExpectRecovery("loaded version 3 from /job");

  job_.options.new_log = true;
  ++job_.options.incarnation;
  job_.options.restore = {Kind::kResume, "/job", 2};
  ASSERT_OK(job_.Start());
  EXPECT_EQ(job_[0].version(), 2);
  EXPECT_THAT(Segments(), ElementsAre(1));
  ASSERT_OK(Step());
  ExpectRecovery("loaded version 2 from /job");
}

TEST_F(AsyncRecoveryTest, RepeatsAndRefusalsAreNotLogged) {
  Start();
  const std::vector<Push> push = NextPush();
  ASSERT_OK(job_.Send(push));
  ASSERT_OK(job_[0].streams().Close(2, {}));
  const uint64_t bytes = job_.fs.used_bytes();
  EXPECT_OK(job_.Send(push));
  EXPECT_OK(job_.Declare(kLoggedTable));
  EXPECT_OK(job_[0].streams().Open(1));
  EXPECT_OK(job_[0].streams().Seal(2));
  EXPECT_OK(job_[0].streams().Close(2, {}));
  EXPECT_FALSE(Step(kLateTable).ok());
  EXPECT_FALSE(job_[0].streams().Close(1, {5}).ok());
  EXPECT_EQ(job_.fs.used_bytes(), bytes);
}

TEST_F(AsyncRecoveryTest, AFullDiskStopsEveryChangeAndLosesNothingAcknowledged) {
  Start();
  ASSERT_OK(Step());
  const std::string state = job_.State();
  job_.fs.SetCapacity(job_.fs.used_bytes() + 20);
  const auto is_full = StatusIs(StatusCode::kResourceExhausted, "/job/shards/0/log/00000001.log");
  EXPECT_THAT(Step(), is_full);
  EXPECT_THAT(job_.Declare(kLateTable), is_full);
  EXPECT_THAT(job_[0].tensors().Upload(1, {{OperationKind::kAssign, "d"}}), is_full);
  EXPECT_THAT(job_[0].streams().Open(2), is_full);
  EXPECT_THAT(job_[0].streams().Seal(1), is_full);
  EXPECT_THAT(job_[0].streams().Close(1, {2}), is_full);
  EXPECT_EQ(job_.State(), state);
  ExpectRecovery("up to version 1");
  job_.fs.SetCapacity(std::nullopt);
  ASSERT_OK(Step());
  ExpectRecovery("up to version 2");
}

// Its pushes are large enough to be logged while they are applied.
class LargePushDeathTest : public RecoveryTest, public testing::WithParamInterface<Mode> {
 protected:
  LargePushDeathTest() : RecoveryTest(GetParam()) {
    Start();
    EXPECT_OK(job_.Declare(wide_));
  }

  const TensorSpec wide_ = TensorSpec::Table("wide", 1 << 15, {.learning_rate = 1});
};
INSTANTIATE_TEST_SUITE_P(Modes, LargePushDeathTest, testing::Values(Mode::kSync, Mode::kAsync));

TEST_P(LargePushDeathTest, IsRecoveredAndAFullDiskLeavesItUnapplied) {
  for (int i = 0; i < 3; ++i) ASSERT_OK(Step(wide_));
  const std::string state = job_.State();
  job_.fs.SetCapacity(job_.fs.used_bytes() + 100'000);
  EXPECT_THAT(Step(wide_), StatusIs(StatusCode::kResourceExhausted, "has not applied it"));
  EXPECT_EQ(job_.State(), state);
  ExpectRecovery("up to version 3");
}

TEST_P(LargePushDeathTest, AShardThatIsAheadOfItsLogEnds) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  job_.fs.FailAfter(
      1, checkpoint::FaultFileSystem::Fault::kOneError);  // The write, after the reservation.
  EXPECT_DEATH(Step(wide_).IgnoreError(), "a write to reserved space failed");
}

TEST_F(RecoveryTest, AFreezeCountsThePendingSlotsAndTheLogKeepsThem) {
  Start();
  ASSERT_OK(job_.Send(job_.RandomPush(StepSlot{0, 1, 2}, {kLoggedTable}, random_)));
  EXPECT_EQ(job_[0].rounds().Freeze(9, job_[0].rounds().Begin(9).value()).value().pending_slots, 1);
  ASSERT_OK(job_.Checkpoint());
  ExpectRecovery("loaded version 0");
  ASSERT_OK(job_.Send(job_.RandomPush(StepSlot{0, 0, 2}, {kLoggedTable}, random_)));
  EXPECT_EQ(job_[0].version(), 1);
}

TEST_F(AsyncRecoveryTest, ALastRoundStopsChangesUnlessItIsDropped) {
  Start();
  Shard& shard = job_[0];
  const auto is_ending = StatusIs(StatusCode::kUnavailable, "the job is ending");
  const std::vector<Push> applied = NextPush();
  ASSERT_OK(job_.Send(applied));
  ASSERT_OK(shard.rounds().Freeze(8, shard.rounds().Begin(8, /*last=*/true).value()));
  EXPECT_THAT(Step(), is_ending);
  EXPECT_THAT(job_.Declare(kLateTable), is_ending);
  EXPECT_THAT(shard.streams().Seal(1), is_ending);
  EXPECT_OK(job_.Send(applied));
  shard.rounds().End(8);
  EXPECT_OK(Step());

  ASSERT_OK(shard.rounds().Freeze(9, shard.rounds().Begin(9, /*last=*/true).value()));
  shard.rounds().End(9, /*committed=*/true);
  ASSERT_OK(job_.Checkpoint(Outcome::kDropped));
  EXPECT_THAT(Step(), is_ending);
}

TEST_F(AsyncRecoveryTest, OnlyAPermanentCheckpointTrimsTheLog) {
  Start();
  StepAndSave(1, Outcome::kTemporary);
  StepAndSave(1, Outcome::kDropped);
  ExpectRecovery("started empty");
  EXPECT_THAT(Segments(), ElementsAre(1, 2, 3));
  StepAndSave(1);
  EXPECT_THAT(Segments(), ElementsAre(4));
  StepAndSave(1, Outcome::kCommittedUnannounced);
  ExpectRecovery("loaded version 4");
  EXPECT_THAT(Segments(), ElementsAre(5));
}

TEST_F(RecoveryTest, SyncModeKeepsTheLogBackToTheOldestKeptCheckpoint) {
  job_.keep = 3;
  Start();
  StepAndSave(2);
  EXPECT_THAT(Segments(), ElementsAre(1, 2, 3));
  StepAndSave(1);
  EXPECT_THAT(Segments(), ElementsAre(2, 3, 4));
  StepAndSave(1);
  EXPECT_THAT(Segments(), ElementsAre(3, 4, 5));
}

TEST_F(RecoveryTest, TheLimitAsksForACheckpointAndBoundsTheHistory) {
  job_.options.log_limit = 1000;
  Start();
  for (uint64_t interval = 1; interval <= 2; ++interval) {
    int steps = 0;
    for (; !job_[0].log().WantsCheckpoint(); ++steps) ASSERT_OK(Step());
    EXPECT_GT(steps, 2);
    ExpectRecovery("replayed");
    EXPECT_TRUE(job_[0].log().WantsCheckpoint());
    ASSERT_OK(job_.Checkpoint());
    EXPECT_FALSE(job_[0].log().WantsCheckpoint());
    EXPECT_THAT(Segments(), ElementsAre(interval + 1));
  }
  StepAndSave(2);
  EXPECT_THAT(Segments(), ElementsAre(3, 4, 5));
}

TEST_F(RecoveryTest, ARunningShardMakesUpForItsRemovedFoldersWithACheckpoint) {
  Start();
  ASSERT_OK(job_.Checkpoint());
  // The first two steps make no rows, so the saves before have no file that would be missed.
  for (Version version = 0; version < 4; ++version) {
    ASSERT_OK(version < 2 ? job_.Send({Push{StepSlot{version}}}) : Step());
    Remove("/job/shards/0");
    Remove(job_.store.ShardDir(version, 0));
    ASSERT_OK(job_[0].log().Watch());
    EXPECT_TRUE(job_[0].log().WantsCheckpoint());
    ASSERT_OK(job_.Checkpoint());
    EXPECT_FALSE(job_[0].log().WantsCheckpoint());
  }
  ASSERT_OK(Step());
  ExpectRecovery("loaded version 4");
}

TEST_F(RecoveryTest, AGapAfterTheBaseIsALostLog) {
  Start();
  StepAndSave(1);
  Remove(job_.place().Folder());
  StepAndSave(1, Outcome::kTemporary);
  EXPECT_THAT(job_.Restart(0), IsLossOf("00000002.log is missing"));
}

TEST_F(RecoveryTest, AMissingFolderIsALostLogEvenIfTheCheckpointIsDamagedToo) {
  Start();
  StepAndSave(1);
  Remove("/job/shards");
  Remove(job_.store.ShardDir(1, 0));
  EXPECT_THAT(job_.Restart(0), IsLossOf("/job/shards/0/log is missing"));
}

TEST_F(RecoveryTest, AtProcessAPowerCutLosesTheLogUnlessItWasClosed) {
  Start();
  ASSERT_OK(Step());
  ASSERT_OK(job_[0].log().Close());
  job_.CutPower();
  ASSERT_OK(job_.Start());
  EXPECT_EQ(job_[0].version(), 1);
  job_.CutPower();
  EXPECT_THAT(job_.Start(), IsLossOf("its machine stopped"));
}

TEST_F(RecoveryTest, ALogThatDoesNotFollowFromItsBaseIsLost) {
  StartFromAnotherJob(Kind::kResume);
  ASSERT_OK(Step());
  job_.options.restore.reset();
  EXPECT_THAT(job_.Restart(0), IsLossOf("does not follow"));
}

TEST_F(AsyncRecoveryTest, ADamagedCheckpointIsNotALostLog) {
  Start();
  StepAndSave(1);
  Remove(job_.store.ShardDir(1, 0));
  absl::Status status = job_.Restart(0);
  EXPECT_THAT(status, StatusIs(StatusCode::kDataLoss, "cannot restore version 1"));
  EXPECT_FALSE(IsLostLog(status));

  ASSERT_OK(checkpoint::WriteFileAtomically(job_.fs, job_.store.ManifestPath(1), "{"));
  status = job_.Restart(0);
  EXPECT_THAT(status, StatusIs(StatusCode::kDataLoss, "/job/checkpoints/1/manifest"));
  EXPECT_FALSE(IsLostLog(status));

  job_.options.new_log = true;
  ++job_.options.incarnation;
  EXPECT_OK(job_.Restart(0));
}

TEST_F(AsyncRecoveryTest, ABaseThatTheJobDirectoryHasLostComesFromTheMirror) {
  job_.options.checkpoint_dir = "/mirror";
  Start();
  StepAndSave(1);
  ASSERT_OK(checkpoint::CheckpointMirror::Open("/mirror", job_.fs).value()->Add(job_.store, 1));
  ASSERT_OK(Step());
  Remove(job_.store.ShardDir(1, 0));
  ExpectRecovery("loaded version 1 from /mirror");
  Remove("/job/checkpoints");
  ExpectRecovery("loaded version 1 from /mirror");
}

TEST_F(RecoveryTest, WithoutDurabilityAnOldLogIsRemoved) {
  Start();
  StepAndSave(1);
  ASSERT_OK(Step());
  job_.options.durability = Durability::kNone;
  ASSERT_OK(job_.Restart(0));
  EXPECT_EQ(job_[0].version(), 1);
  EXPECT_FALSE(checkpoint::Exists(job_.fs, job_.place().Folder()).value());
}

TEST_F(RecoveryTest, AnOpenLearningRateStaysOpenUntilItIsSetAndThenStaysSet) {
  StartFromAnotherJob(Kind::kNewRun);
  StepAndSave(1);
  ExpectRecovery("loaded version 2 from /job");
  TensorSpec slower = kLateTable;
  slower.optimizer.learning_rate = 0.5;
  ASSERT_OK(job_.Declare(slower));
  ASSERT_OK(Step(slower));
  ExpectRecovery("loaded version 2 from /job");
  EXPECT_THAT(job_.Declare(kLateTable), StatusIs(StatusCode::kAlreadyExists, "0.5"));
}

TEST_F(RecoveryTest, AWarmStartFillsTensorsThatAreDeclaredAfterTheBase) {
  StartFromAnotherJob(Kind::kWeightsOnly);
  StepAndSave(1);
  ExpectRecovery("loaded version 1 from /job");
  const uint64_t digest = job_.Digest();
  ASSERT_OK(job_.Declare(kLateTable));
  EXPECT_NE(job_.Digest(), digest);
  ExpectRecovery("loaded version 1 from /job");

  ASSERT_OK(job_.fs.Rename("/first", "/moved"));
  const absl::Status status = job_.Restart(0);
  EXPECT_THAT(status, StatusIs(StatusCode::kDataLoss, "'late' took its first weights"));
  EXPECT_FALSE(IsLostLog(status));
  ASSERT_OK(job_.fs.Rename("/moved", "/first"));
  ASSERT_OK(job_.Restart(0));
  StepAndSave(1);
  Remove("/first");
  ExpectRecovery("loaded version 2 from /job");
}

}  // namespace
}  // namespace tensorkeep::ps
