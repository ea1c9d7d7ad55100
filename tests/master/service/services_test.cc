#include <absl/time/clock.h>

#include <cmath>
#include <csignal>
#include <future>

#include "client/shard_admin.h"
#include "core/push_id.h"
#include "master/job.h"
#include "master/runtime/survey.h"
#include "master/service/cluster_service.h"
#include "master/service/job_service.h"
#include "proto/cluster.pb.h"
#include "proto/job_convert.h"
#include "proto/methods.h"
#include "proto/shard.pb.h"
#include "ps/service/shard_server.h"
#include "rpc/unary.h"
#include "tensorkeep/client.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr ClusterSettings kAsync = {.mode = Mode::kAsync, .shard_count = 2};

absl::Time Deadline() { return absl::Now() + absl::Minutes(1); }

// Two minibatches of training, and one of evaluation.
Workload SmallTraining(const ScratchDir& dir) {
  const std::string file = dir.Write("data", "1 1:1\n0 2:1\n1 1:1 3:1\n0 2:1 3:1\n");
  const data::Dataset data = data::Dataset::ScanTraining({file}, {}, 2).value();
  return {DefaultModelConfig(ModelKind::kLr),
          {.batch_size = 2, .epochs = 1},
          data,
          data::Dataset::ScanWith({file}, data.encoding(), kEvaluationBatchSize).value()};
}

// Both of the master's services, in this process.
class ServicesTest : public ::testing::Test {
 protected:
  ServicesTest() {
    std::vector<rpc::Method> methods = cluster_.Methods();
    std::ranges::copy(JobServiceMethods(training_, plan_, job_, cluster_),
                      std::back_inserter(methods));
    server_ = rpc::Server::Start("127.0.0.1:0", methods).value();
    master_ = std::make_shared<rpc::Channel>(server_->address());
    job_.Post(event::Created{});
  }

  ~ServicesTest() override {
    job_.Post(event::Interrupted{});
    cluster_.Shutdown();
  }

  std::unique_ptr<ps::ShardServer> StartShard(int32_t shard) const {
    return ps::ShardServer::Start(
               {.shard = shard, .settings = kAsync, .master_address = server_->address()})
        .value();
  }

  void StartShards() {
    for (int32_t shard = 0; shard < kAsync.shard_count; ++shard) {
      shards_.push_back(StartShard(shard));
      job_.Post(event::ShardRegistered{{shard}});
    }
    job_.Post(event::Surveyed{});
  }

  template <class Reply, class Request = v1::Empty>
  absl::StatusOr<Reply> Call(const char* method, const Request& request = {}) {
    return rpc::CallUnary<Reply>(master_, method, request, Deadline());
  }

  absl::Status Register(int32_t shard, const std::string& address) {
    v1::RegisterShardRequest request;
    request.set_shard(shard);
    request.set_address(address);
    return Call<v1::Empty>(proto::methods::kRegisterShard, request).status();
  }

  absl::StatusOr<v1::NextTaskReply> Next(int32_t worker, const v1::TaskReport* report = nullptr) {
    v1::NextTaskRequest request;
    request.set_worker(worker);
    if (report != nullptr) *request.mutable_finished() = *report;
    return Call<v1::NextTaskReply>(proto::methods::kNextTask, request);
  }

  static v1::TaskReport Trained(const v1::Task& task, int64_t records = 2, double loss = 1) {
    v1::TaskReport report;
    *report.mutable_id() = task.id();
    report.mutable_trained()->set_records(records);
    report.mutable_trained()->set_loss_sum(loss);
    return report;
  }

  absl::Status Reopen(StreamId stream) { return cluster_.OpenStream(stream, Deadline()); }

  template <class Reply, class Request>
  absl::StatusOr<Reply> CallShard(int32_t shard, const char* method, const Request& request) {
    const auto channel = std::make_shared<rpc::Channel>(shards_[shard]->address());
    return rpc::CallUnary<Reply>(channel, method, request, Deadline());
  }

  absl::Status PushOn(StreamId stream, int64_t count) {
    TK_ASSIGN_OR_RETURN(const auto client, Client::Connect(server_->address()));
    for (int64_t sequence = 1; sequence <= count; ++sequence) {
      TK_RETURN_IF_ERROR(client->Push(Update(), StreamPosition{stream, sequence}).status());
    }
    return absl::OkStatus();
  }

  // The shard comes back empty, as it has no log.
  void Wipe(int32_t shard) {
    shards_[shard] = nullptr;
    cluster_.ForgetShard(shard);
    shards_[shard] = StartShard(shard);
  }

  int64_t records_trained() const { return job_.Read(&JobState::progress).training.done; }

  ScratchDir dir_;
  const Workload training_ = SmallTraining(dir_);
  const TaskPlan plan_ = training_.Plan(Mode::kAsync);
  SharedJobState job_{{.shards = kAsync.shard_count, .plan = plan_, .past = {.workers = 2}}};
  ClusterService cluster_{kAsync, {.max_leased_streams = 2}};
  std::unique_ptr<rpc::Server> server_;
  std::shared_ptr<rpc::Channel> master_;
  std::vector<std::unique_ptr<ps::ShardServer>> shards_;
};

TEST_F(ServicesTest, GetClusterWaitsForEveryShard) {
  auto reply =
      std::async([this] { return Call<v1::GetClusterReply>(proto::methods::kGetCluster); });
  EXPECT_THAT(cluster_.AwaitShards(absl::Now()),
              StatusIs(StatusCode::kDeadlineExceeded, "shard 0 has not registered"));
  StartShards();
  ASSERT_OK_AND_ASSIGN(const v1::GetClusterReply cluster, reply.get());
  EXPECT_THAT(cluster.shard_addresses(), ElementsAre(shards_[0]->address(), shards_[1]->address()));
}

TEST_F(ServicesTest, SurveyFindsNoDivergenceInShardsThatGoOnTakingPushes) {
  StartShards();
  ASSERT_OK_AND_ASSIGN(const auto client, Client::Connect(server_->address()));
  ASSERT_OK(client->Push(Update()));
  const std::jthread pusher([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_OK(client->Push(Update()));
  });
  for (int survey = 0; survey < 200; ++survey) ASSERT_OK(SurveyShards(cluster_));
}

TEST_F(ServicesTest, SurveyUndoesAPredecessorsLastRound) {
  const ScratchDir job_dir;
  for (int32_t shard = 0; shard < kAsync.shard_count; ++shard) {
    shards_.push_back(ps::ShardServer::Start({.shard = shard,
                                              .settings = kAsync,
                                              .master_address = server_->address(),
                                              .job_dir = job_dir.path()})
                          .value());
  }
  v1::FreezeRequest freeze;
  freeze.mutable_round()->set_number(1);
  freeze.mutable_round()->set_last(true);
  ASSERT_OK(CallShard<v1::Cut>(0, proto::methods::kBeginRound, freeze.round()));
  ASSERT_OK(CallShard<v1::Cut>(0, proto::methods::kFreeze, freeze));
  v1::StreamRequest open;
  open.set_stream(LeasedStream(1));
  EXPECT_THAT(CallShard<v1::Empty>(0, proto::methods::kOpenStream, open),
              StatusIs(StatusCode::kUnavailable, "ending"));
  ASSERT_OK(SurveyShards(cluster_));
  EXPECT_OK(CallShard<v1::Empty>(0, proto::methods::kOpenStream, open));
}

TEST_F(ServicesTest, WorkerOfAnEarlierMasterIsPutOffUntilTheJobHasStarted) {
  SharedJobState job(
      {.shards = 1, .plan = plan_, .survivors = {{{launcher::Role::kWorker, 3}, {}, true}}});
  const auto server =
      rpc::Server::Start("127.0.0.1:0", JobServiceMethods(training_, plan_, job, cluster_)).value();
  master_ = std::make_shared<rpc::Channel>(server->address());
  EXPECT_THAT(Next(3), StatusIs(StatusCode::kUnavailable, "starting"));
}

TEST_F(ServicesTest, ShutdownEndsWaits) {
  auto shards = std::async([this] { return cluster_.AwaitShards(Deadline()); });
  cluster_.Shutdown();
  EXPECT_THAT(shards.get(), StatusIs(StatusCode::kCancelled, "ending"));
}

TEST_F(ServicesTest, RefusesRegistrationsThatMakeNoSense) {
  for (const int32_t shard : {-1, 2, INT32_MAX}) {
    EXPECT_THAT(Register(shard, server_->address()),
                StatusIs(StatusCode::kInvalidArgument, "shards are 0 to 1"));
  }
  for (const char* address : {"", "no-port", ":1", "a b:1", "127.0.0.1:70000"}) {
    EXPECT_THAT(Register(0, address), StatusIs(StatusCode::kInvalidArgument, "host:port"));
  }
}

TEST_F(ServicesTest, LeasedStreamsAreBoundedAndReleasedForGood) {
  StartShards();
  ASSERT_OK_AND_ASSIGN(const auto first, Call<v1::StreamLease>(proto::methods::kLeaseStream));
  ASSERT_OK(Call<v1::StreamLease>(proto::methods::kLeaseStream));
  EXPECT_THAT(Call<v1::StreamLease>(proto::methods::kLeaseStream),
              StatusIs(StatusCode::kResourceExhausted, "limit"));

  EXPECT_OK(Call<v1::Empty>(proto::methods::kReleaseStream, first));
  EXPECT_OK(Call<v1::Empty>(proto::methods::kReleaseStream, first));
  EXPECT_EQ(Reopen(first.stream()).code(), StatusCode::kFailedPrecondition);
  ASSERT_OK_AND_ASSIGN(const auto third, Call<v1::StreamLease>(proto::methods::kLeaseStream));
  EXPECT_NE(third.stream(), first.stream());
}

TEST_F(ServicesTest, ClientCannotReleaseATasksStream) {
  StartShards();
  v1::StreamLease lease;
  lease.set_stream(Next(0).value().task().train_stream().stream());
  EXPECT_THAT(Call<v1::Empty>(proto::methods::kReleaseStream, lease),
              StatusIs(StatusCode::kNotFound, "never leased"));
}

TEST_F(ServicesTest, NextTaskIsSafeToRepeat) {
  StartShards();
  const v1::Task first = Next(0).value().task();
  EXPECT_EQ(Next(0).value().task().SerializeAsString(), first.SerializeAsString());

  const v1::TaskReport report = Trained(first);
  EXPECT_EQ(Next(0, &report).value().task().id().index(), 1);
  EXPECT_EQ(Next(0, &report).value().task().id().index(), 1);
  EXPECT_EQ(records_trained(), 2);
  EXPECT_EQ(Reopen(first.train_stream().stream()).code(), StatusCode::kFailedPrecondition);
}

TEST_F(ServicesTest, ImpossibleRequestsChangeNothing) {
  StartShards();
  EXPECT_THAT(Next(-1), StatusIs(StatusCode::kInvalidArgument, "no worker -1"));
  EXPECT_THAT(Next(2), StatusIs(StatusCode::kInvalidArgument, "no worker 2"));
  const v1::Task task = Next(0).value().task();
  for (const v1::TaskReport& report :
       {Trained(task, 0), Trained(task, -1), Trained(task, INT64_MAX), Trained(task, 2, NAN)}) {
    EXPECT_THAT(Next(0, &report), StatusIs(StatusCode::kInvalidArgument, "minibatch 1"));
  }
  const v1::TaskReport someone_elses = Trained(task);
  EXPECT_OK(Next(1, &someone_elses));
  EXPECT_EQ(records_trained(), 0);
}

TEST_F(ServicesTest, DamagedMetricsAreRefusedAndSoundOnesEndTheTasks) {
  StartShards();
  v1::Task task = Next(0).value().task();
  v1::TaskReport report;
  while (!task.has_evaluate()) {
    report = Trained(task);
    task = Next(0, &report).value().task();
  }
  auto waiting = std::async([this] { return Next(1); });

  *report.mutable_id() = task.id();
  report.set_metrics("damaged");
  EXPECT_THAT(Next(0, &report), StatusIs(StatusCode::kInvalidArgument, "evaluating"));
  metrics::MetricsAccumulator metrics(Objective::kBinary);
  for (int record = 0; record < 4; ++record) metrics.Add(0.5, 1);
  report.set_metrics(metrics.Serialize());
  v1::TaskReport other_version = report;
  other_version.mutable_id()->set_version(task.id().version() - 1);
  EXPECT_TRUE(Next(0, &other_version).value().task().has_evaluate());
  EXPECT_TRUE(Next(0, &report).value().has_stop());
  EXPECT_TRUE(waiting.get().value().has_stop());
}

TEST_F(ServicesTest, ErrorThatClaimsToBeOkStillCountsAgainstItsTask) {
  StartShards();
  v1::TaskReport report = Trained(Next(0).value().task());
  report.mutable_error()->set_message("out of luck");
  for (int error = 1; error <= kMaxTaskErrors; ++error) {
    EXPECT_EQ(Next(0, &report).value().has_stop(), error == kMaxTaskErrors);
  }
  EXPECT_THAT(job_.Read(&JobState::outcome).status, StatusIs(StatusCode::kUnknown, "out of luck"));
}

TEST_F(ServicesTest, ReissuedTaskWhoseStreamIsClosedCountsWithoutRunningAgain) {
  StartShards();
  const StreamId stream = Next(0).value().task().train_stream().stream();
  ASSERT_OK(PushOn(stream, 1));
  ASSERT_OK(cluster_.CloseStream(stream, Deadline()));
  job_.Post(event::NodeExited{{.node = {launcher::Role::kWorker, 0}, .signal = SIGKILL}});

  EXPECT_TRUE(Next(1).value().has_wait());
  EXPECT_EQ(records_trained(), 2);
  EXPECT_EQ(Next(1).value().task().id().index(), 1);
}

using SurveyTest = ServicesTest;

TEST_F(SurveyTest, FinishesClosingStreamsThatWereSealedOrClosedOnOneShard) {
  StartShards();
  for (const StreamId stream : {5, 6, 7}) {
    ASSERT_OK(Reopen(stream));
    ASSERT_OK(PushOn(stream, 2));
  }
  v1::StreamRequest seal;
  seal.set_stream(5);
  ASSERT_OK(CallShard<v1::StreamMark>(0, proto::methods::kSealStream, seal));
  seal.set_stream(6);
  v1::CloseStreamRequest close;
  close.set_stream(6);
  ASSERT_OK(CallShard<v1::StreamMark>(0, proto::methods::kSealStream, seal));
  ASSERT_OK_AND_ASSIGN(*close.mutable_mark(),
                       CallShard<v1::StreamMark>(1, proto::methods::kSealStream, seal));
  ASSERT_OK(CallShard<v1::Empty>(1, proto::methods::kCloseStream, close));

  ASSERT_OK_AND_ASSIGN(const Survey survey, SurveyShards(cluster_));
  EXPECT_THAT(survey, ::testing::FieldsAre(6, 6, ElementsAre(7), ElementsAre(Pair(5, 6))));
}

TEST_F(SurveyTest, AdoptsAnEarlierMastersLeasesButNotItsTasksStreams) {
  StartShards();
  v1::StreamLease lease;
  lease.set_stream(LeasedStream(3));
  v1::StreamLease task;
  task.set_stream(TaskStream(1, 0));
  ASSERT_OK(Reopen(lease.stream()));
  ASSERT_OK(Reopen(task.stream()));
  EXPECT_FALSE(Call<v1::Empty>(proto::methods::kRenewStream, lease).ok());

  ASSERT_OK(SurveyShards(cluster_));
  EXPECT_FALSE(Call<v1::Empty>(proto::methods::kRenewStream, task).ok());
  EXPECT_OK(Call<v1::Empty>(proto::methods::kRenewStream, lease));
  EXPECT_OK(Call<v1::Empty>(proto::methods::kReleaseStream, lease));
  EXPECT_THAT(SurveyShards(cluster_).value().open, ElementsAre(task.stream()));
}

TEST_F(SurveyTest, TakesAPushInFlightButNotTwo) {
  StartShards();
  for (const StreamId stream : {1, 2}) {
    Wipe(0);
    ASSERT_OK(Reopen(stream));
    ASSERT_OK(PushOn(stream, static_cast<int64_t>(stream)));
    Wipe(1);
    const absl::StatusOr<Survey> survey = SurveyShards(cluster_);
    if (stream == 1) {
      EXPECT_THAT(survey.value(), ::testing::FieldsAre(0, 1, ElementsAre(1), IsEmpty()));
    } else {
      EXPECT_THAT(survey, StatusIs(StatusCode::kDataLoss, "0 to 2 pushes of stream 2"));
    }
  }
}

TEST_F(SurveyTest, RefusesAShardThatLacksAClosedStreamsPushes) {
  StartShards();
  ASSERT_OK(Reopen(5));
  ASSERT_OK(PushOn(5, 1));
  ASSERT_OK(cluster_.CloseStream(5, Deadline()));
  Wipe(1);
  EXPECT_THAT(SurveyShards(cluster_), StatusIs(StatusCode::kDataLoss, "do not fit together"));
}

// Its nodes never do anything, and the one named `refused` cannot start.
class IdleLauncher : public launcher::Launcher {
 public:
  absl::StatusOr<launcher::NodeInfo> Start(launcher::NodeId node, const launcher::NodeCommand&,
                                           ExitHandler on_exit) override {
    if (node == refused) return absl::ResourceExhaustedError("no room");
    calls.push_back("start " + launcher::NodeName(node));
    handlers_[node] = std::move(on_exit);
    return launcher::NodeInfo{node};
  }
  void Terminate(launcher::NodeId node) override { Kill(node); }
  void Kill(launcher::NodeId node) override {
    calls.push_back("kill " + launcher::NodeName(node));
    handlers_.at(node)({.node = node, .signal = SIGKILL});
  }
  void End(std::span<const launcher::NodeId> nodes, absl::Duration) override {
    for (const launcher::NodeId node : nodes) calls.push_back("end " + launcher::NodeName(node));
  }
  std::string LogTail(launcher::NodeId node) const override {
    return "log of " + launcher::NodeName(node);
  }

  std::optional<launcher::NodeId> refused;
  std::vector<std::string> calls;

 private:
  std::map<launcher::NodeId, ExitHandler> handlers_;
};

launcher::NodeCommand NoCommand(const action::StartNode&, const checkpoint::Incarnation&) {
  return {};
}

TEST(JobDriverTest, FailedStartEndsWhatWasStartedWorkersFirst) {
  const ScratchDir dir;
  IdleLauncher launcher;
  launcher.refused = launcher::NodeId{launcher::Role::kWorker, 1};
  std::future<absl::StatusOr<std::unique_ptr<ps::ShardServer>>> shard;
  const auto command = [&](const action::StartNode& start,
                           const checkpoint::Incarnation& incarnation) {
    if (start.node.role == launcher::Role::kShard) {
      shard = std::async(std::launch::async, ps::ShardServer::Start,
                         ps::ShardServerOptions{.settings = incarnation.settings,
                                                .master_address = incarnation.address,
                                                .incarnation = incarnation.id});
    }
    return launcher::NodeCommand();
  };
  const JobResult result =
      RunJob({.workload = SmallTraining(dir), .workers = 2}, {launcher, command});
  EXPECT_OK(shard.get());
  EXPECT_THAT(result.outcome.status, StatusIs(StatusCode::kResourceExhausted, "no room"));
  EXPECT_THAT(launcher.calls,
              ElementsAre("start ps-0", "start worker-0", "end worker-0", "end ps-0"));
}

TEST(JobDriverTest, SilenceIsCountedWithoutTheMastersPausesAndComesWithTheLog) {
  IdleLauncher launcher;
  int ticks = 0;  // The master is paused for an hour in each.
  const JobResult result = RunJob(
      {.restarts = {.heartbeat_timeout = absl::Milliseconds(400), .max_restarts = 0}},
      {.launcher = launcher, .command = NoCommand, .clock = [&] {
         return absl::UnixEpoch() + absl::Hours(launcher.calls.size() == 1 ? ++ticks : ticks);
       }});
  EXPECT_THAT(result.outcome.status, StatusIs(StatusCode::kAborted, "ps-0 sent no heartbeat"));
  EXPECT_EQ(result.log_tail, "log of ps-0");
  // A pause counts as a quarter of the timeout, and the first heartbeat gets 3 s more.
  EXPECT_EQ(ticks, 34);
}

}  // namespace
}  // namespace tensorkeep::master
