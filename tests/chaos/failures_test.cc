// One failure at a time, on real processes.

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <numeric>

#include "tensorkeep/client.h"
#include "tests/chaos/support/watched_job.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::chaos {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr launcher::NodeId kShard1 = {launcher::Role::kShard, 1};

void Signal(WatchedJob& job, launcher::NodeId node, int signal) {
  ASSERT_TRUE(job.Await(
      [node](const master::JobStatus& status) { return PidOf(status, node).has_value(); }));
  ASSERT_EQ(kill(PidOf(job.status(), node).value(), signal), 0);
}

bool AwaitEvent(WatchedJob& job, const std::string& reason) {
  return job.Await([&](const master::JobStatus&) { return job.reasons().contains(reason); });
}

std::string ErrorOf(WatchedJob& job) {
  EXPECT_EQ(job.AwaitExit(), 1) << job.Report();
  return job.master().json().at("error");
}

// A client whose every push takes 1 from each of some rows on all shards.
class Counter {
 public:
  explicit Counter(const std::string& address)
      : client_(Client::Connect(address).value()),
        table_(client_->Declare(TensorSpec::Table("t", 1, DefaultOptimizer(OptimizerKind::kSgd, 1)))
                   .value()) {
    std::iota(ids_.begin(), ids_.end(), 0);
  }

  Client& client() { return *client_; }
  absl::Status Push() { return client_->Push(OneEach()).status(); }
  absl::Status Push(const PushId& id) { return client_->Push(OneEach(), id).status(); }

  void PushTimes(int count) {
    for (int i = 0; i < count; ++i) ASSERT_OK(Push());
  }

  void ExpectCount(float count) {
    std::vector<float> rows(ids_.size());
    ASSERT_OK(client_->Pull(Reads().Rows(table_, ids_, rows)));
    EXPECT_THAT(rows, Each(-count));
  }

 private:
  Update OneEach() const { return Update().Gradient(table_, ids_, ones_); }

  std::unique_ptr<Client> client_;
  Tensor table_;
  std::vector<int64_t> ids_ = std::vector<int64_t>(1000);
  std::vector<float> ones_ = std::vector<float>(ids_.size(), 1);
};

class ServingTest : public ::testing::Test {
 protected:
  void Start(const Arguments& flags = {}, const char* mode = "async") {
    job_.emplace(Arguments{"cluster", "--mode", mode, "--ps", "2"} + flags);
    ASSERT_TRUE(job_->AwaitRunning()) << job_->Report();
    counter_.emplace(job_->status().address);
  }

  void KillMaster() {
    job_->master().Signal(SIGKILL);
    job_->AwaitExit();
  }

  void StopMaster() {
    job_->master().Signal(SIGTERM);
    ASSERT_EQ(job_->AwaitExit(), 0) << job_->Report();
  }

  // Stops at version 5, and loses that checkpoint. The one of version 2 stays.
  void StopAndLoseTheLastCheckpoint() {
    counter_->PushTimes(2);
    ASSERT_OK(counter_->client().Checkpoint());
    counter_->PushTimes(3);
    StopMaster();
    ASSERT_GT(fs::remove_all(job_->store().VersionDir(5)), 0);
  }

  void ExpectResumingToRollBack(int version, const std::string& cause) {
    job_->Resume();
    ASSERT_TRUE(job_->AwaitRunning()) << job_->Report();
    EXPECT_THAT(job_->reasons(), Contains("RolledBack"));
    EXPECT_THAT(
        job_->master().errors(),
        AllOf(HasSubstr(absl::StrCat("rolled back to version ", version)), HasSubstr(cause)));
    Counter(job_->status().address).ExpectCount(static_cast<float>(version));
  }

  // Another command on the same directory.
  std::unique_ptr<Program> Run(const Arguments& command) const {
    return std::make_unique<Program>(command +
                                     Arguments{"--job-dir", job_->store().job_dir(), "--json"});
  }

  static std::string AddressOf(const Program& cluster) {
    EXPECT_TRUE(Eventually([&] { return cluster.output().ends_with("\n"); })) << cluster.errors();
    return cluster.json().at("address");
  }

  fs::path LastSegment(int32_t shard) const {
    fs::path last;
    for (const auto& file : fs::directory_iterator(job_->store().WorkDir(shard) / "log")) {
      if (file.path().extension() == ".log") last = std::max(last, file.path());
    }
    return last;
  }

  std::optional<WatchedJob> job_;
  std::optional<Counter> counter_;
};

TEST_F(ServingTest, RelaunchedShardIsBackWithEverything) {
  Start();
  counter_->PushTimes(3);
  ASSERT_OK(counter_->client().Checkpoint());
  counter_->PushTimes(2);
  Signal(*job_, kShard1, SIGKILL);
  counter_->PushTimes(1);
  counter_->ExpectCount(6);
  ASSERT_TRUE(AwaitEvent(*job_, "ShardRecovered"));
  EXPECT_EQ(job_->status().counts.at(launcher::Role::kShard).failed, 1);
}

TEST_F(ServingTest, FrozenShardIsReplacedAfterItsHeartbeatLapses) {
  Start({"--heartbeat-timeout", "1"});
  counter_->PushTimes(2);
  const int pid = PidOf(job_->status(), kShard1).value();
  ASSERT_EQ(kill(pid, SIGSTOP), 0);
  ASSERT_TRUE(Eventually([pid] { return ProcessIsStopped(pid); }));
  counter_->PushTimes(1);
  counter_->ExpectCount(3);
  EXPECT_TRUE(ProcessIsGone(pid));
  EXPECT_TRUE(AwaitEvent(*job_, "HeartbeatLost"));
}

TEST_F(ServingTest, FullDiskStopsAcknowledgementsAndLosesNone) {
  Start();
  counter_->PushTimes(5);
  const rlimit little = {fs::file_size(LastSegment(1)) + 100, RLIM_INFINITY};
  ASSERT_EQ(prlimit(PidOf(job_->status(), kShard1).value(), RLIMIT_FSIZE, &little, nullptr), 0);
  const absl::Status refused = counter_->Push();
  EXPECT_THAT(refused, StatusIs(StatusCode::kResourceExhausted, "undecided"));
  EXPECT_THAT(std::string(refused.message()), AllOf(HasSubstr("shards/1/log"), HasSubstr("space")));
  EXPECT_EQ(counter_->client().Resend().status().code(), StatusCode::kResourceExhausted);

  Signal(*job_, kShard1, SIGKILL);  // Its successor has room.
  ASSERT_TRUE(AwaitEvent(*job_, "ShardRecovered"));
  ASSERT_OK(counter_->client().Resend());
  counter_->ExpectCount(6);
}

TEST_F(ServingTest, DamageBeforeTheTailIsReportedAndClientsLearnOfTheRollback) {
  Start();
  counter_->PushTimes(2);
  ASSERT_OK(counter_->client().Checkpoint());
  counter_->PushTimes(10);
  const fs::path segment = LastSegment(1);
  std::fstream(segment).seekp(static_cast<std::streamoff>(fs::file_size(segment) / 2)) << "damage";
  Signal(*job_, kShard1, SIGKILL);
  EXPECT_THAT(counter_->client().Pull(Reads(), ReadAt::Minimum(12)),
              StatusIs(StatusCode::kAborted, "from version 2"));
  EXPECT_THAT(counter_->client().Checkpoint(), StatusIs(StatusCode::kAborted, "connect again"));
  EXPECT_THAT(counter_->Push(), StatusIs(StatusCode::kAborted, "connect again"));
  EXPECT_THAT(job_->master().errors(),
              AllOf(HasSubstr("rolled back to version 2"), HasSubstr(segment.string())));
  Counter(job_->status().address).ExpectCount(2);
}

TEST_F(ServingTest, ClientsCarryOnThroughAStopAndAKilledMaster) {
  Start();
  counter_->PushTimes(2);
  job_->master().Signal(SIGTERM);
  ASSERT_EQ(job_->AwaitExit(), 0) << job_->Report();
  EXPECT_THAT(job_->store().Versions().value(), Contains(2));
  job_->Resume();
  counter_->PushTimes(2);
  KillMaster();
  job_->Resume();
  counter_->PushTimes(1);
  counter_->ExpectCount(5);
}

TEST_F(ServingTest, LogsAreSavedBeforeTheShardCountChanges) {
  Start();
  counter_->PushTimes(4);
  KillMaster();
  const auto wider = Run({"cluster", "--mode", "async", "--ps", "3"});
  Counter(AddressOf(*wider)).ExpectCount(4);
  EXPECT_THAT(wider->errors(), Not(HasSubstr("rolled back")));
}

TEST_F(ServingTest, OneOldShardIsSpokenOfInTheSingular) {
  job_.emplace(Arguments{"cluster", "--mode", "async", "--ps", "1"});
  Counter(AddressOf(job_->master())).PushTimes(1);
  KillMaster();
  const auto wider = Run({"cluster", "--mode", "async", "--ps", "2"});
  Counter(AddressOf(*wider)).ExpectCount(1);
  EXPECT_THAT(wider->errors(), HasSubstr("its 1 old shard will first save what its log holds"));
}

TEST_F(ServingTest, LosingTheCheckpointOfAStopIsARollbackIfTheLogsAreTrimmed) {
  Start();
  StopAndLoseTheLastCheckpoint();
  ExpectResumingToRollBack(2, "log");
}

TEST_F(ServingTest, LosingTheCheckpointOfAStopIsARollbackWithoutLogs) {
  Start({"--durability", "none"});
  StopAndLoseTheLastCheckpoint();
  ExpectResumingToRollBack(2, "has lost its checkpoint of version 5");
}

TEST_F(ServingTest, LogsWithoutTheirIncarnationFileAreARollback) {
  Start();
  counter_->PushTimes(2);
  ASSERT_OK(counter_->client().Checkpoint());
  counter_->PushTimes(3);
  KillMaster();
  ASSERT_TRUE(fs::remove(job_->store().job_dir() / "incarnation"));
  ExpectResumingToRollBack(2, "incarnation file");
}

TEST_F(ServingTest, RestoreFromTheMirrorIsAnnouncedOnceEvenIfTheFirstCommandIsRefused) {
  job_.emplace(Arguments{"cluster", "--mode", "async", "--ps", "2"}, /*mirrored=*/true);
  Counter(AddressOf(job_->master())).PushTimes(2);
  StopMaster();
  fs::remove_all(job_->store().job_dir());
  const std::string mirror = job_->mirror_dir();
  const auto other = Run({"cluster", "--mode", "sync", "--checkpoint-dir", mirror});
  EXPECT_EQ(other->Wait(), 2);
  EXPECT_THAT(other->errors(), AllOf(HasSubstr("came from --checkpoint-dir " + mirror),
                                     HasSubstr("give both a new --checkpoint-dir")));

  ExpectResumingToRollBack(2, "has lost its logs");
  StopMaster();
  EXPECT_FALSE(fs::exists(job_->store().job_dir() / "refilled"));
  job_->Resume();
  Counter(AddressOf(job_->master())).ExpectCount(2);
  EXPECT_THAT(job_->master().errors(), Not(HasSubstr("rolled back")));
}

TEST_F(ServingTest, NoOtherCommandDropsUnsavedUpdates) {
  Start({}, "sync");
  ASSERT_OK(counter_->Push(StepSlot{0, 0, 1}));
  ASSERT_OK(counter_->Push(StepSlot{1, 0, 2}));
  KillMaster();
  for (const Arguments& other : {Arguments{"train"}, {"cluster", "--mode", "async"}}) {
    const auto refused = Run(other);
    EXPECT_EQ(refused->Wait(), 2);
    EXPECT_THAT(refused->errors(), HasSubstr("no checkpoint has"));
  }
  const auto wider = Run({"cluster", "--mode", "sync", "--ps", "3"});
  EXPECT_EQ(wider->Wait(), 1);
  EXPECT_THAT(wider->errors(), HasSubstr("only some of its slots"));

  job_->Resume();
  ASSERT_OK(counter_->Push(StepSlot{1, 1, 2}));
  counter_->ExpectCount(2);
}

TEST_F(ServingTest, PreemptedShardLeavesAfterACheckpointSoEvenWithoutALogNothingIsLost) {
  Start({"--durability", "none"});
  counter_->PushTimes(3);
  Signal(*job_, kShard1, SIGTERM);
  ASSERT_TRUE(AwaitEvent(*job_, "RolledBack"));
  Counter(job_->status().address).ExpectCount(3);
}

TEST_F(ServingTest, LongLogTriggersACheckpointThatTrimsIt) {
  Start({"--log-limit", "50KB"});
  const fs::path first = LastSegment(0);
  counter_->PushTimes(20);
  ASSERT_TRUE(AwaitEvent(*job_, "CheckpointCommitted"));
  EXPECT_TRUE(Eventually([&] { return !fs::exists(first); }));
}

class TrainingTest : public ::testing::Test {
 protected:
  static std::string Clicks() {
    std::string text;
    for (int i = 0; i < 400; ++i) absl::StrAppendFormat(&text, "%d %d:1\n", i % 7 > 2, i % 7);
    return text;
  }

  Arguments Train(const char* epochs, const Arguments& more = {}) const {
    return Arguments{"train", "--data", data_,      "--batch-size", "8",
                     "--ps",  "2",      "--epochs", epochs} +
           more;
  }

  // Each node runs this shell code first, with its command line in "$@".
  Arguments Wrapped(const std::string& code) const {
    const std::string script = dir_.Write("wrapper", "#!/bin/sh\n" + code + "\nexec \"$@\"\n");
    fs::permissions(script, fs::perms::owner_all);
    return {"--node-wrapper", script};
  }

  static bool AwaitProgress(WatchedJob& job) {
    return job.Await([](const master::JobStatus& status) { return status.version > 0; });
  }

  ScratchDir dir_;
  const std::string data_ = dir_.Write("clicks.svm", Clicks());
};

TEST_F(TrainingTest, SigtermSavesAndTheSameCommandGoesOn) {
  WatchedJob job(Train("1000000"));
  ASSERT_TRUE(AwaitProgress(job));
  job.master().Signal(SIGTERM);
  EXPECT_THAT(ErrorOf(job), HasSubstr("preempted"));
  const Version saved = job.master().json().at("version");
  EXPECT_THAT(job.store().Versions().value(), Contains(saved));
  EXPECT_EQ(job.status().state(), master::ConditionType::kRestarting);

  job.Resume();
  ASSERT_TRUE(
      job.Await([saved](const master::JobStatus& status) { return status.version > saved; }));
  EXPECT_THAT(job.reasons(), Not(Contains("RolledBack")));
  EXPECT_EQ(job.status().nodes.front().restarts, 1);
}

TEST_F(TrainingTest, KilledJobResumesOnOtherShardsFromWhereItsLogsEnd) {
  WatchedJob job(Train("1000000"));
  ASSERT_TRUE(AwaitProgress(job));
  const Version reached = job.status().version;
  job.master().Signal(SIGKILL);
  job.AwaitExit();
  Program other({"train", "--data", data_, "--batch-size", "8", "--ps", "3", "--epochs", "1000000",
                 "--job-dir", job.store().job_dir()});
  ASSERT_TRUE(Eventually([&] { return absl::StrContains(other.errors(), "loss"); }))
      << other.errors();
  EXPECT_GE(job.store().Versions().value().at(0), reached - 1);
}

TEST_F(TrainingTest, TaskThatKeepsFailingFailsTheJobNamingFileRecordsAndCause) {
  WatchedJob job(Train("1000000"));
  ASSERT_TRUE(AwaitProgress(job));
  fs::resize_file(data_, 10);
  EXPECT_THAT(ErrorOf(job), AllOf(HasSubstr("failed 3 times"), HasSubstr("changed"),
                                  HasSubstr("its 8 records are in bytes"), HasSubstr(data_)));
  EXPECT_EQ(job.status().conditions.back().reason, "TaskFailed");
}

TEST_F(TrainingTest, PlainErrorExitFailsTheJobAtOnceAndShowsTheLog) {
  WatchedJob job(Train("1", Wrapped(R"([ "$3" = --id=1 ] && echo no such GPU && exit 3)")));
  EXPECT_EQ(ErrorOf(job), "ps-1 exited with code 3");
  EXPECT_THAT(job.master().errors(), HasSubstr("no such GPU"));
  EXPECT_EQ(job.status().counts.at(launcher::Role::kShard).failed, 1);
}

TEST_F(TrainingTest, CrashLoopFailsTheJobAndShowsTheLog) {
  WatchedJob job(Train("1", Wrapped(R"([ "$3" = --id=1 ] && echo bad luck && kill -9 $$)") +
                                Arguments{"--max-restarts", "2"}));
  EXPECT_THAT(ErrorOf(job), HasSubstr("ps-1 was killed by SIGKILL, after 2 restarts"));
  EXPECT_THAT(job.master().errors(), HasSubstr("bad luck"));
  EXPECT_EQ(job.status().counts.at(launcher::Role::kShard).failed, 3);
}

TEST_F(TrainingTest, WorkersThatAllExitWithTasksLeftAreAFailure) {
  WatchedJob job(Train("1", Wrapped(R"([ "$2" = run-worker ] && exit 0)")));
  EXPECT_THAT(ErrorOf(job), HasSubstr("with tasks left"));
}

Arguments WithWorkers(const Arguments& flags, const std::string& script) {
  return Arguments{"train", "--json", "--workers", "3"} + flags +
         Arguments{"--", "sh", "-c", script};
}

TEST(WorkerCommandTest, ChiefAloneDecidesUnderItsPolicy) {
  Program job(WithWorkers({"--success-policy", "chief"},
                          R"([ "$TENSORKEEP_RANK" = 0 ] || exec sleep 1000)"));
  EXPECT_EQ(job.Wait(), 0) << job.errors();
  EXPECT_EQ(job.json().at("state"), "Succeeded");
}

TEST(WorkerCommandTest, EveryRankHasToSucceedAndAReplacementKeepsItsRank) {
  const ScratchDir dir;
  Program job(WithWorkers({}, absl::StrFormat(R"([ "$TENSORKEEP_WORKER_ID" = 2 ] && kill -9 $$
      echo $TENSORKEEP_WORKER_ID of $TENSORKEEP_WORKERS > %s/$TENSORKEEP_RANK)",
                                              dir.path().string())));
  EXPECT_EQ(job.Wait(), 0) << job.errors();
  EXPECT_EQ(FileContent(dir.path() / "1"), "1 of 3\n");
  EXPECT_EQ(FileContent(dir.path() / "2"), "3 of 3\n");
}

TEST(WorkerCommandTest, ErrorExitFailsTheJob) {
  Program job(WithWorkers({}, R"([ "$TENSORKEEP_RANK" = 1 ] && echo KeyError && exit 1; exit 0)"));
  EXPECT_EQ(job.Wait(), 1);
  EXPECT_THAT(job.errors(), AllOf(HasSubstr("worker-1 exited with code 1"), HasSubstr("KeyError")));
}

}  // namespace
}  // namespace tensorkeep::chaos
