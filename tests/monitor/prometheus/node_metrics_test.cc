#include "monitor/prometheus/node_metrics.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <httplib.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <future>
#include <numeric>

#include "core/cluster.h"
#include "proto/methods.h"
#include "ps/recovery/recovery.h"
#include "tests/checkpoint/support/stalling_file_system.h"
#include "tests/support/later.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::monitor {
namespace {

using ::testing::Contains;
using ::testing::Key;
using ::testing::Not;
using ::testing::StartsWith;
using Ids = std::vector<int64_t>;
// By name and labels as they are written, without "tensorkeep_".
using Samples = std::map<std::string, double>;

constexpr StreamId kStream = 7;
constexpr uint64_t kLogLimit = 1 << 30;

Samples Parse(const std::string& text) {
  Samples samples;
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    if (line[0] == '#') continue;
    line = absl::StripPrefix(line, "tensorkeep_");
    const size_t space = line.rfind(' ');
    const double value = std::stod(std::string(line.substr(space + 1)));
    EXPECT_TRUE(samples.emplace(line.substr(0, space), value).second) << line;
  }
  return samples;
}

// The rows of a table of width 4.
Operation OnRows(OperationKind kind, Ids ids, std::string table = "t") {
  std::vector<float> values(kind == OperationKind::kDelete ? 0 : 4 * ids.size(), 1);
  return {kind, std::move(table), base::Bytes::Own(std::move(ids)),
          base::Bytes::Own(std::move(values))};
}

master::JobStatus StatusWith(std::vector<master::NodeStatus> nodes,
                             std::map<launcher::Role, master::RoleCounts> counts = {}) {
  master::JobStatus status = {
      .version = 12, .counts = std::move(counts), .nodes = std::move(nodes)};
  status.Set(master::ConditionType::kRunning, "JobRunning", "", absl::Now());
  return status;
}

master::NodeStatus Worker(int32_t id, int32_t restarts) {
  return {.node = {launcher::Role::kWorker, id}, .restarts = restarts};
}

// Returns its wait status, or nothing if there is no such program.
std::optional<int> CheckWithPromtool(const std::string& input, const std::string& output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, input.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  std::array<std::string, 3> words = {"promtool", "check", "metrics"};
  const std::array<char*, 4> arguments = {words[0].data(), words[1].data(), words[2].data()};
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error == ENOENT) return std::nullopt;
  int status = -1;
  if (error == 0) waitpid(child, &status, 0);
  return status;
}

class NodeMetricsTest : public testing::Test {
 protected:
  void Start(launcher::Role role, Credentials credentials = {}) {
    metrics_ = NodeMetrics::Start({role, 3}, {"127.0.0.1:0", std::move(credentials)}).value();
  }

  // Or relaunches it.
  void StartShard(Mode mode, Durability durability = Durability::kProcess) {
    Start(launcher::Role::kShard);
    const bool first = !recovered_.shard;
    recovered_ = {};
    std::atomic<Version> version = 0;
    recovered_ = ps::RecoverShard({.settings = {.mode = mode},
                                   .job_dir = scratch_.path(),
                                   .incarnation = 1,
                                   .durability = durability,
                                   .new_log = first,
                                   .log_limit = kLogLimit},
                                  version, {.fs = disk_})
                     .value();
    metrics_->WatchShard([this] { return shard().Stats(); });
    if (!first) return;
    EXPECT_OK(shard().tensors().Declare(
        TensorSpec::Table("t", 4, DefaultOptimizer(OptimizerKind::kAdagrad)), 0));
    if (mode == Mode::kAsync) {
      EXPECT_OK(shard().streams().Open(kStream));
    }
  }

  ps::Shard& shard() const { return *recovered_.shard; }

  absl::Status Step(PushId id, Ids ids, std::optional<Version> read = std::nullopt) const {
    return shard()
        .pushes()
        .Accept({id, read, {OnRows(OperationKind::kGradient, std::move(ids))}}, Later())
        .status();
  }

  httplib::Response Fetch(const httplib::Headers& headers = {}) const {
    httplib::Client client("http://" + metrics_->address());
    client.set_read_timeout(120);
    const httplib::Result reply = client.Get("/metrics", headers);
    return reply ? *reply : httplib::Response();
  }

  Samples Scrape() const {
    const httplib::Response reply = Fetch();
    EXPECT_EQ(reply.status, 200);
    return Parse(reply.body);
  }

  void ExpectSamples(const Samples& expected) const {
    Samples found = Scrape();
    std::erase_if(found, [&](const auto& sample) { return !expected.contains(sample.first); });
    EXPECT_EQ(found, expected);
  }

  // Makes a node of this role export every series that it has.
  void StartWithAllSeries(launcher::Role role) {
    if (role == launcher::Role::kShard) {
      StartShard(Mode::kAsync);
      EXPECT_OK(shard().tensors().Declare(TensorSpec::Dense("\"é\\\"} 1 #", {2}, {}), 0));
      EXPECT_OK(Step(StreamPosition{kStream, 1}, {1}, 0));
    } else {
      Start(role);
    }
    metrics_->call_observer()(proto::methods::kPush, absl::StatusCode::kAborted, absl::Seconds(1));
    metrics_->Report(StatusWith({Worker(0, 1)}));
    metrics_->Report(master::Progress{.training = {1, 2}, .loss = NAN});
    metrics_->Report(master::StatusEvent{.reason = "\n\"\\\xff"});
    metrics_->ReportCheckpoint(1, absl::Now());
  }

  const ScratchDir scratch_;
  checkpoint::StallingFileSystem disk_;
  ps::RecoveredShard recovered_;
  std::unique_ptr<NodeMetrics> metrics_;
};

TEST_F(NodeMetricsTest, DescribesItsProcess) {
  Start(launcher::Role::kWorker);
  EXPECT_THAT(Fetch().get_header_value("Content-Type"), StartsWith("text/plain; version=0.0.4"));
  const Samples before = Scrape();
  EXPECT_EQ(before.at(R"(node_info{role="worker",id="3"})"), 1);
  EXPECT_THAT(before, Contains(Key(StartsWith(R"(build_info{version=")"))));
  EXPECT_NEAR(before.at("process_start_time_seconds"), absl::ToUnixSeconds(absl::Now()), 3600);
  EXPECT_GT(before.at("process_max_fds"), before.at("process_open_fds"));

  const std::string memory(64 << 20, 'x');
  const std::vector<std::ifstream> files = [] {
    std::vector<std::ifstream> opened(50);
    for (std::ifstream& file : opened) file.open("/dev/null");
    return opened;
  }();
  const auto growth = [&](const char* name) { return Scrape().at(name) - before.at(name); };
  EXPECT_NEAR(growth("process_open_fds"), files.size(), 5);  // The scrapes' own come and go.
  EXPECT_GT(growth("process_resident_memory_bytes"), memory.size() / 2);
  EXPECT_TRUE(Eventually([&] { return growth("process_cpu_seconds_total") > 0; }));
}

TEST_F(NodeMetricsTest, KeepsTheAccessRulesAndNamesAPortInUse) {
  Start(launcher::Role::kMaster, {.token = "token"});
  EXPECT_EQ(Fetch().status, 401);
  EXPECT_EQ(Fetch({{"Authorization", "Bearer token"}}).status, 200);
  EXPECT_THAT(NodeMetrics::Start({launcher::Role::kShard, 1}, {metrics_->address()}),
              StatusIs(absl::StatusCode::kUnavailable, "ps-1 cannot serve metrics: cannot listen"));
}

TEST_F(NodeMetricsTest, CountsCallsFromManyThreadsWhileItIsScraped) {
  Start(launcher::Role::kShard);
  const rpc::CallObserver observe = metrics_->call_observer();
  {
    std::array<std::jthread, 4> callers;
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 1000; ++i) {
          observe(proto::methods::kPull, absl::StatusCode::kOk, absl::Milliseconds(250));
        }
      });
    }
    Scrape();
  }
  observe(proto::methods::kPull, absl::StatusCode::kUnauthenticated, absl::Seconds(1000));
  observe(proto::methods::kPush, static_cast<absl::StatusCode>(99), absl::ZeroDuration());
  ExpectSamples({{R"(rpc_calls_total{method="Shard/Pull",code="OK"})", 4000},
                 {R"(rpc_calls_total{method="Shard/Pull",code="UNAUTHENTICATED"})", 1},
                 {R"(rpc_calls_total{method="Shard/Push",code="UNKNOWN"})", 1},
                 {R"(rpc_duration_seconds_bucket{method="Shard/Pull",le="0.1"})", 0},
                 {R"(rpc_duration_seconds_bucket{method="Shard/Pull",le="0.25"})", 4000},
                 {R"(rpc_duration_seconds_bucket{method="Shard/Pull",le="+Inf"})", 4001},
                 {R"(rpc_duration_seconds_sum{method="Shard/Pull"})", 2000}});
}

TEST_F(NodeMetricsTest, LabelsStayBoundedAndStayText) {
  Start(launcher::Role::kMaster);
  metrics_->Report(master::StatusEvent{.reason = "a\n\"\\"});
  metrics_->Report(master::StatusEvent{.reason = "\xff"});
  for (int i = 0; i < 1000; ++i) {
    metrics_->call_observer()(std::to_string(i), absl::StatusCode::kOk, absl::ZeroDuration());
    metrics_->Report(master::StatusEvent{.reason = std::to_string(i)});
  }
  ExpectSamples({{R"(job_events_total{reason="a\n\"\\",type="Normal"})", 1},
                 {R"(job_events_total{reason="\\xff",type="Normal"})", 1},
                 {R"(job_events_total{reason="Other",type="Normal"})", 1002 - 64},
                 {R"(rpc_calls_total{method="other",code="OK"})", 1000 - 64}});
}

TEST_F(NodeMetricsTest, AnAsyncShardCountsPushesRowsAndStaleness) {
  StartShard(Mode::kAsync);
  ASSERT_OK(Step(StreamPosition{kStream, 1}, {1, 2, 2, 3}, 0));
  ASSERT_OK(Step(StreamPosition{kStream, 1}, {1, 2, 2, 3}, 0));
  ASSERT_OK(Step(StreamPosition{kStream, 2}, {3, 4}, 0));
  ASSERT_OK(Step(StreamPosition{kStream, 3}, {}, INT64_MAX));
  ASSERT_OK(Step(StreamPosition{kStream, 4}, {}, INT64_MIN));
  ASSERT_OK(shard().pushes().Accept(
      {StreamPosition{kStream, 5}, std::nullopt, {OnRows(OperationKind::kDelete, {1})}}, Later()));
  ASSERT_FALSE(Step(StreamPosition{kStream, 9}, {9}, 0).ok());
  const ps::ReadBlocks wanted = {"t", base::Bytes::Own(Ids{2, 2, 100})};
  ASSERT_OK(ps::Pull(shard().versions(), {&wanted, 1}, {}, Later()));
  ExpectSamples({{"shard_ready", 1},
                 {"shard_version", 5},
                 {"shard_pushes_applied_total", 5},
                 {"shard_pushes_repeated_total", 1},
                 {"shard_rows_pushed_total", 6},
                 {"shard_rows_pulled_total", 3},
                 {R"(shard_tensor_rows{tensor="t"})", 3},
                 {R"(shard_tensor_bytes{tensor="t"})", 3 * (4 + 4) * sizeof(float)},
                 {R"(shard_staleness_versions_bucket{le="0"})", 2},
                 {R"(shard_staleness_versions_bucket{le="2"})", 3},
                 {R"(shard_staleness_versions_bucket{le="4"})", 4},
                 {R"(shard_staleness_versions_bucket{le="+Inf"})", 4},
                 {"shard_staleness_versions_sum", 0 + 1 + 0 + 3},
                 {"shard_log_limit_bytes", kLogLimit}});
}

TEST_F(NodeMetricsTest, StalenessPastTheLastBoundIsCounted) {
  StartShard(Mode::kAsync, Durability::kNone);
  for (int64_t push = 1; push <= 4100; ++push)
    ASSERT_OK(Step(StreamPosition{kStream, push}, {}, 0));
  ExpectSamples({{R"(shard_staleness_versions_bucket{le="4096"})", 4097},
                 {"shard_staleness_versions_count", 4100}});
  EXPECT_THAT(Scrape(), Not(Contains(Key(StartsWith("shard_log")))));
}

TEST_F(NodeMetricsTest, ASyncShardCountsEachSlotOnce) {
  StartShard(Mode::kSync);
  for (int attempt = 0; attempt < 2; ++attempt) ASSERT_OK(Step(StepSlot{0, 0, 2}, {1, 2}));
  ExpectSamples({{"shard_version", 0}, {R"(shard_tensor_rows{tensor="t"})", 0}});
  for (int attempt = 0; attempt < 2; ++attempt) ASSERT_OK(Step(StepSlot{0, 1, 2}, {2, 3}));
  ASSERT_FALSE(Step(StepSlot{0, 1, 3}, {}).ok());
  ExpectSamples({{"shard_version", 1},
                 {"shard_pushes_applied_total", 2},
                 {"shard_pushes_repeated_total", 2},
                 {"shard_rows_pushed_total", 4},
                 {R"(shard_tensor_rows{tensor="t"})", 3}});
  EXPECT_THAT(Scrape(), Not(Contains(Key(StartsWith("shard_staleness")))));
}

TEST_F(NodeMetricsTest, ADenseTensorHasItsOwnSizeUnderAnyName) {
  StartShard(Mode::kSync);
  ASSERT_OK(shard().tensors().Declare(TensorSpec::Dense(R"(é"} 1 \n\)", {65536 + 10}, {}), 0));
  ASSERT_FALSE(shard().tensors().Declare(TensorSpec::Dense("\xff\n", {1}, {}), 0).ok());
  ExpectSamples({{R"(shard_tensor_slices{tensor="é\"} 1 \\n\\"})", 2},
                 {R"(shard_tensor_bytes{tensor="é\"} 1 \\n\\"})", (65536 + 10) * sizeof(float)}});
}

TEST_F(NodeMetricsTest, ARelaunchedShardHasItsSizesAndCountsAfresh) {
  StartShard(Mode::kSync);
  ASSERT_OK(shard().tensors().Declare(TensorSpec::Dense("saved", {2}, {}), 0));
  Ids ids(1000);
  std::iota(ids.begin(), ids.end(), 0);
  ASSERT_OK(Step(StepSlot{0}, ids));
  const size_t pushed = ids.size() * (sizeof(int64_t) + (4 * sizeof(float)));
  EXPECT_GT(Scrape().at("shard_log_bytes"), pushed);

  ASSERT_OK(shard().rounds().Freeze(1, shard().rounds().Begin(1).value()));
  const std::vector<checkpoint::ShardReport> reports = {shard().rounds().Save(1).value()};
  checkpoint::Manifest manifest =
      checkpoint::AssembleManifest({.mode = Mode::kSync}, reports, absl::Now()).value();
  manifest.incarnation = 1;
  ASSERT_OK(checkpoint::CheckpointStore(scratch_.path(), disk_).Commit(manifest, false));
  shard().rounds().End(1, /*committed=*/true);
  ASSERT_OK(shard().log().Trim());
  EXPECT_LT(Scrape().at("shard_log_bytes"), pushed);

  ASSERT_OK(shard().tensors().Declare(TensorSpec::Dense("logged", {3}, {}), 0));
  ASSERT_OK(Step(StepSlot{1}, {-1}));
  const double log_bytes = Scrape().at("shard_log_bytes");
  StartShard(Mode::kSync);
  ExpectSamples({{"shard_version", 2},
                 {"shard_pushes_applied_total", 0},
                 {"shard_rows_pushed_total", 0},
                 {"shard_log_bytes", log_bytes},
                 {R"(shard_tensor_rows{tensor="t"})", 1001},
                 {R"(shard_tensor_bytes{tensor="saved"})", 8},
                 {R"(shard_tensor_bytes{tensor="logged"})", 12}});
}

TEST_F(NodeMetricsTest, AScrapeDoesNotWaitForAnUpdateThatIsStuckOnTheDisk) {
  StartShard(Mode::kAsync);
  Ids ids(20'000);  // So many are logged with the readers shut out.
  std::iota(ids.begin(), ids.end(), 0);
  disk_.Stall();
  auto pushed = std::async([&] { return Step(StreamPosition{kStream, 1}, ids); });
  disk_.AwaitStall();
  ExpectSamples({{"shard_version", 0}, {R"(shard_tensor_rows{tensor="t"})", 0}});
  disk_.Resume();
  ASSERT_OK(pushed.get());
  ExpectSamples({{"shard_version", 1}, {R"(shard_tensor_rows{tensor="t"})", 20'000}});
}

TEST_F(NodeMetricsTest, AShardIsReadOnlyWhileItIsWatched) {
  Start(launcher::Role::kShard);
  ExpectSamples({{"shard_ready", 0}});
  std::promise<void> reading;
  std::atomic<bool> has_read = false;
  metrics_->WatchShard([&] {
    reading.set_value();
    absl::SleepFor(absl::Milliseconds(50));  // Gives a WatchShard that does not wait its chance.
    has_read = true;
    return std::nullopt;
  });
  auto scraped = std::async([&] { return Scrape(); });
  reading.get_future().wait();
  metrics_->WatchShard(nullptr);
  EXPECT_TRUE(has_read);
  EXPECT_THAT(scraped.get(), Not(Contains(Key("shard_version"))));
  ExpectSamples({{"shard_ready", 0}});
}

TEST_F(NodeMetricsTest, OnlyAWorkerExportsItsStats) {
  Start(launcher::Role::kWorker);
  worker::WorkerStats& stats = metrics_->worker_stats();
  stats.tasks_succeeded = 5;
  stats.tasks_failed = 1;
  stats.records = 9'000'000'001;
  stats.busy_nanoseconds = 1'500'000'000;
  ExpectSamples({{"worker_tasks_succeeded_total", 5},
                 {"worker_tasks_failed_total", 1},
                 {"worker_records_total", 9'000'000'001},
                 {"worker_busy_seconds_total", 1.5}});
  Start(launcher::Role::kMaster);
  EXPECT_THAT(Scrape(), Not(Contains(Key(StartsWith("worker_")))));
}

TEST_F(NodeMetricsTest, TheMasterExportsItsStatusAndEvents) {
  Start(launcher::Role::kMaster);
  ExpectSamples({{"job_rollbacks_total", 0}, {"job_checkpoints_failed_total", 0}});
  EXPECT_THAT(Scrape(), Not(Contains(Key(testing::ContainsRegex("_age_|_restarts_|_loss")))));
  metrics_->Report(
      StatusWith({{.node = {launcher::Role::kMaster, 0}, .restarts = 1},
                  {.node = {launcher::Role::kShard, 0}, .restarts = 2},
                  {.node = {launcher::Role::kShard, 1}, .restarts = 1}},
                 {{launcher::Role::kShard, {2, 0, 3}}, {launcher::Role::kWorker, {0, 4, 0}}}));
  metrics_->Report(master::StatusEvent{.warning = true, .reason = "RolledBack"});
  for (int i = 0; i < 2; ++i)
    metrics_->Report(master::StatusEvent{.reason = "CheckpointCommitted"});
  metrics_->Report(master::StatusEvent{.warning = true, .reason = "CheckpointFailed"});
  metrics_->ReportCheckpoint(10, absl::Now() - absl::Hours(24));
  ExpectSamples({{R"(job_state{state="Running"})", 1},
                 {R"(job_state{state="Created"})", 0},
                 {"job_version", 12},
                 {R"(job_nodes_active{role="ps"})", 2},
                 {R"(job_node_restarts_total{role="master"})", 1},
                 {R"(job_node_restarts_total{role="ps"})", 3},
                 {R"(job_node_failures_total{role="ps"})", 3},
                 {R"(job_node_successes_total{role="worker"})", 4},
                 {"job_rollbacks_total", 1},
                 {"job_checkpoints_committed_total", 2},
                 {"job_checkpoints_failed_total", 1},
                 {R"(job_events_total{reason="RolledBack",type="Warning"})", 1},
                 {R"(job_events_total{reason="CheckpointCommitted",type="Normal"})", 2},
                 {"job_checkpoint_version", 10}});
  EXPECT_NEAR(Scrape().at("job_checkpoint_age_seconds"), 24 * 3600, 3600);
  metrics_->ReportCheckpoint(5, absl::Now() + absl::Hours(1));
  ExpectSamples({{"job_checkpoint_version", 5}, {"job_checkpoint_age_seconds", 0}});
}

TEST_F(NodeMetricsTest, RestartsAreCountedOnceWhileWorkersComeAndGo) {
  Start(launcher::Role::kMaster);
  const std::vector<std::pair<std::vector<master::NodeStatus>, double>> reports = {
      {{Worker(0, 0), Worker(1, 0)}, 0},
      {{Worker(0, 0), Worker(3, 2)}, 2},  // Rank 1 twice.
      {{Worker(0, 0), Worker(3, 2)}, 2},
      {{}, 2},
      {{Worker(0, 0), Worker(3, 2)}, 2},
      {{Worker(4, 1)}, 3},                              // Rank 0, as rank 1 is scaled away.
      {{Worker(4, 1), Worker(6, 1)}, 4},                // A new rank 1.
      {{Worker(4, 1), Worker(7, 0), Worker(6, 1)}, 4},  // Another, while that one finishes.
      {{Worker(4, 1), Worker(8, 1)}, 5}};
  for (const auto& [nodes, restarts] : reports) {
    metrics_->Report(StatusWith(nodes));
    ExpectSamples({{R"(job_node_restarts_total{role="worker"})", restarts}});
  }
  metrics_->Report(StatusWith({}, {{launcher::Role::kWorker, {1, 2, 3}}}));
  metrics_->Report(StatusWith({}));
  ExpectSamples({{R"(job_nodes_active{role="worker"})", 0},
                 {R"(job_node_successes_total{role="worker"})", 2},
                 {R"(job_node_failures_total{role="worker"})", 3}});
}

TEST_F(NodeMetricsTest, TrainedRecordsRiseThroughRollbacksAndStages) {
  Start(launcher::Role::kMaster);
  const std::vector<std::pair<master::Progress, double>> reports = {
      {{.training = {100, 1000}, .resumed_records = 100}, 0},
      {{.training = {400, 1000}, .resumed_records = 100}, 300},
      {{.training = {120, 1000}, .resumed_records = 100}, 320},  // Rolled back.
      {{.training = {610, 1000}, .resumed_records = 600}, 330},  // To a later checkpoint.
      {{.stage = 1}, 330},
      {{.training = {50, 200}, .stage = 1}, 380},
      {{.training = {50, 200}, .stage = 2, .loss = 0.5}, 430}};
  for (const auto& [progress, records] : reports) {
    metrics_->Report(progress);
    ExpectSamples({{"job_records_trained_total", records}});
  }
  ExpectSamples({{"job_progress_ratio", 0.25}, {"job_loss", 0.5}});
}

TEST_F(NodeMetricsTest, PromtoolHasNoRemarkOnAnyRole) {
  for (const launcher::Role role :
       {launcher::Role::kMaster, launcher::Role::kShard, launcher::Role::kWorker}) {
    StartWithAllSeries(role);
    const std::string text = Fetch().body;
    ASSERT_THAT(text, testing::HasSubstr("tensorkeep_node_info"));
    const std::string remarks = scratch_.Write("remarks", "");
    const std::optional<int> status = CheckWithPromtool(scratch_.Write("text", text), remarks);
    ASSERT_TRUE(status || std::getenv("CI") == nullptr) << "CI must install promtool";
    if (!status) GTEST_SKIP() << "promtool is not on PATH";
    EXPECT_EQ(*status, 0) << text;
    EXPECT_EQ(FileContent(remarks), "");
  }
}

TEST_F(NodeMetricsTest, TheManualListsEverySeries) {
  const std::string manual = FileContent(TENSORKEEP_MONITORING_DOC);
  for (const launcher::Role role :
       {launcher::Role::kMaster, launcher::Role::kShard, launcher::Role::kWorker}) {
    StartWithAllSeries(role);
    const std::vector<std::string> lines = absl::StrSplit(Fetch().body, '\n');
    EXPECT_THAT(lines, Contains(StartsWith("# TYPE ")));
    for (const std::string& line : lines) {
      if (!line.starts_with("# TYPE ")) continue;
      const std::vector<std::string> words = absl::StrSplit(line, ' ');
      const std::string row = absl::StrCat("| `", words[2], "` | ", words[3], " |");
      EXPECT_NE(manual.find(row), std::string::npos) << row;
    }
  }
}

}  // namespace
}  // namespace tensorkeep::monitor
