#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <csignal>
#include <random>

#include "tensorkeep/client.h"
#include "tests/support/process.h"
#include "tests/support/program.h"
#include "tests/support/sanitized.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::cli {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// The result of a `train` that should succeed.
json Train(const Arguments& flags) {
  Program program(Arguments{"train", "--json", "--temporary"} + flags);
  EXPECT_EQ(program.Wait(), 0) << program.errors();
  EXPECT_TRUE(std::filesystem::is_empty(program.temporary_dir()));
  return program.json();
}

// The error of a run that should fail.
std::string ErrorOf(Program& program, int exit_code, const std::string& state = "Failed") {
  EXPECT_EQ(program.Wait(), exit_code) << program.errors();
  EXPECT_EQ(program.json().at("state"), state);
  return program.json().at("error");
}

bool AllGone(const std::vector<int>& pids) { return std::ranges::all_of(pids, ProcessIsGone); }

class TrainTest : public ::testing::Test {
 protected:
  static constexpr int kRecords = 500;

  // Both `clicked` and `spend` follow from the other columns.
  static std::string Clicks() {
    std::mt19937 random(1);
    std::string text = "clicked,spend,user,ad\n";
    for (int i = 0; i < kRecords; ++i) {
      const int user = static_cast<int>(random() % 20);
      const int ad = static_cast<int>(random() % 20);
      absl::StrAppendFormat(&text, "%d,%d,u%d,a%d\n", user + ad > 19, 1000 + 10 * user, user, ad);
    }
    return text;
  }

  Arguments Flags(const Arguments& more) const {
    return Arguments{"--data",  file_,      "--eval-data", file_,          "--label",
                     "clicked", "--ignore", "spend",       "--batch-size", "16"} +
           more;
  }

  // Starts a job that is far from finished, and waits until it trains.
  std::unique_ptr<Program> StartLongJob(const std::string& mode) {
    auto program = std::make_unique<Program>(Arguments{"train", "--json", "--mode", mode, "--ps",
                                                       "2", "--epochs", "1000000", "--temporary"} +
                                             Flags({}));
    for (const char* node : {"ps-0", "ps-1", "worker-0", "worker-1"}) {
      std::string log;
      EXPECT_TRUE(Eventually([&] {
        for (const auto& job_dir : std::filesystem::directory_iterator(program->temporary_dir())) {
          log = FileContent(job_dir.path() / "logs" / absl::StrCat(node, ".log"));
        }
        return absl::StrContains(log, " for the master");
      })) << program->errors();
      pids_.push_back(std::stoi(log.substr(log.find("pid ") + 4)));
    }
    EXPECT_TRUE(Eventually([&] { return absl::StrContains(program->errors(), "loss"); }));
    return program;
  }

  ScratchDir dir_;
  const std::string file_ = dir_.Write("clicks.csv", Clicks());
  std::vector<int> pids_;  // Of the long job's shards, then its workers.
};

TEST_F(TrainTest, SyncDigestDependsOnTheSeedButNotOnShardsOrWorkers) {
  const Arguments flags = Flags({"--model", "deepfm", "--epochs", "3", "--batches-per-step", "5"});
  const json expected = Train(flags + Arguments{"--ps", "1", "--workers", "1"});
  EXPECT_EQ(expected.at("version"), 20);
  EXPECT_EQ(expected.at("records"), 3 * kRecords);
  for (const int shards : {1, 2, 5}) {
    for (const int workers : {1, 2, 3}) {
      if (kSanitized && workers != (shards == 5 ? 2 : 3)) continue;  // One per shard count.
      const Arguments size = {"--ps", absl::StrCat(shards), "--workers", absl::StrCat(workers)};
      EXPECT_EQ(Train(flags + size), expected) << shards << " shards, " << workers << " workers";
    }
  }
  EXPECT_NE(Train(flags + Arguments{"--seed", "1"}).at("model_digest"),
            expected.at("model_digest"));
}

TEST_F(TrainTest, AsyncVersionCountsEveryMinibatchOnce) {
  const json result =
      Train(Flags({"--mode", "async", "--staleness-modulation", "--ps", "2", "--workers", "3"}));
  EXPECT_EQ(result.at("state"), "Succeeded");
  EXPECT_EQ(result.at("version"), 5 * 32);
  EXPECT_EQ(result.at("eval_records"), kRecords);
  EXPECT_GT(result.at("metrics").at("auc"), 0.9);
}

TEST_F(TrainTest, RegressionReportsRmseInTheLabelsUnit) {
  const json metrics = Train({"--data", file_, "--eval-data", file_, "--label", "spend",
                              "--objective", "regression", "--batch-size", "8", "--lr", "0.5"})
                           .at("metrics");
  EXPECT_EQ(metrics.size(), 1);
  EXPECT_LT(metrics.at("rmse"), 20);  // The labels' standard deviation is 58.
}

TEST_F(TrainTest, DemoTrainsOnSyntheticDataAndSaysSo) {
  Program program({"train", "--epochs", "1"});
  ASSERT_EQ(program.Wait(), 0) << program.errors();
  EXPECT_THAT(program.errors(), AllOf(HasSubstr("synthetic"), HasSubstr("Training 100%"),
                                      Not(HasSubstr("\r")), Not(HasSubstr("warning"))));
  EXPECT_THAT(program.output(), ::testing::ContainsRegex("AUC +0\\.[6-9]"));
  EXPECT_TRUE(std::filesystem::is_empty(program.working_dir()));
  EXPECT_TRUE(std::filesystem::is_empty(program.temporary_dir()));
}

TEST_F(TrainTest, SpareWorkersGetAWarningAndDoNotHoldTheJobUp) {
  const std::filesystem::path job_dir = dir_.path() / "new" / "job";
  Program program({"train", "--data", file_, "--label", "1", "--batches-per-step", "1", "--workers",
                   "3", "--job-dir", job_dir, "--json"});
  ASSERT_EQ(program.Wait(), 0) << program.errors();
  EXPECT_THAT(program.errors(), HasSubstr("2 of 3 workers would sit idle"));
  EXPECT_EQ(program.json().at("metrics"), json::object());
  EXPECT_THAT(FileContent(job_dir / "logs/ps-0.log"), HasSubstr("serving on 127.0.0.1:"));
}

TEST_F(TrainTest, AFileSavedInCapitalsGetsTheSameScores) {
  const std::string job_dir = dir_.path() / "job";
  const std::string cities = dir_.Write("cities.csv", "label,city\n1,Oslo\n0,Rome\n");
  ASSERT_EQ(Program({"train", "--data", cities, "--job-dir", job_dir}).Wait(), 0);
  Program clean({"predict", "--data", cities, "--job-dir", job_dir});
  Program capitals({"predict", "--data", dir_.Write("capitals.csv", "LABEL,CITY\n1,OSLO\n0,ROME\n"),
                    "--job-dir", job_dir});
  ASSERT_EQ(clean.Wait(), 0) << clean.errors();
  ASSERT_EQ(capitals.Wait(), 0) << capitals.errors();
  EXPECT_EQ(capitals.output(), clean.output());
}

TEST_F(TrainTest, BadInputExitsWithTwoBeforeAnyNodeStarts) {
  const std::string bad = dir_.Write("bad.svm", "1 1:1\n0 2:1\n1 3:oops\n");
  const std::filesystem::path job_dir = dir_.path() / "job";
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {{"--data", bad}, "bad.svm"},
      {{"--data", dir_.path() / "absent\xff"}, "absent"},
      {{"--data", file_, "--label", "nothing"}, "nothing"},
      {{"--data", file_, "--label", "1", "--eval-data", bad}, "bad.svm"},
      {{"--epochs", "0"}, "--epochs"}};
  for (const auto& [flags, cause] : cases) {
    Program program(Arguments{"train", "--json", "--job-dir", job_dir} + flags);
    EXPECT_THAT(ErrorOf(program, 2), HasSubstr(cause));
    EXPECT_FALSE(std::filesystem::exists(job_dir / "logs/ps-0.log"));
  }
  Program program({"train", "--json", "--job-dir", file_});
  EXPECT_THAT(ErrorOf(program, 2), HasSubstr("--job-dir"));
}

TEST_F(TrainTest, DivergenceFailsTheJobWithAdvice) {
  Program program(Arguments{"train", "--json"} +
                  Flags({"--model", "deepfm", "--optimizer", "sgd", "--lr", "1e30"}));
  EXPECT_THAT(ErrorOf(program, 1), HasSubstr("--lr"));
  EXPECT_TRUE(std::filesystem::is_empty(program.temporary_dir()));
}

TEST_F(TrainTest, TemporaryJobOutlivesItsNodesToo) {
  const auto program = StartLongJob("sync");
  kill(pids_[1], SIGKILL);
  kill(pids_[2], SIGKILL);
  EXPECT_TRUE(Eventually([&] { return absl::StrContains(program->errors(), "ps-1 is back"); }));
  program->Signal(SIGINT);
  EXPECT_EQ(ErrorOf(*program, 1, "Suspended"), "interrupted");
}

TEST_F(TrainTest, CtrlCLeavesNoProcessAndNoFile) {
  const auto program = StartLongJob("sync");
  kill(pids_[0], SIGSTOP);
  program->Signal(SIGINT);
  EXPECT_EQ(ErrorOf(*program, 1, "Suspended"), "interrupted");
  EXPECT_TRUE(AllGone(pids_));
  EXPECT_TRUE(std::filesystem::is_empty(program->temporary_dir()));
}

TEST_F(TrainTest, KilledMasterLeavesNoProcessNotEvenAStoppedOne) {
  const auto program = StartLongJob("async");
  kill(pids_[0], SIGSTOP);
  ASSERT_TRUE(Eventually([this] { return ProcessIsStopped(pids_[0]); }));
  program->Signal(SIGKILL);
  EXPECT_TRUE(Eventually([this] { return AllGone(pids_); }));
}

json AwaitCluster(const Program& program) {
  EXPECT_TRUE(Eventually([&] { return program.output().ends_with("\n"); })) << program.errors();
  return program.json();
}

TEST(ClusterTest, ServesClientsUntilSigterm) {
  Program program({"cluster", "--mode", "async", "--ps", "2", "--json"});
  const json cluster = AwaitCluster(program);
  {
    ASSERT_OK_AND_ASSIGN(const auto client, Client::Connect(cluster.at("address")));
    ASSERT_OK_AND_ASSIGN(
        const Tensor table,
        client->Declare(TensorSpec::Table("t", 1, DefaultOptimizer(OptimizerKind::kSgd, 1))));
    const std::vector<int64_t> ids = {-1, 7};
    std::vector<float> rows = {2, 3};
    ASSERT_OK(client->Push(Update().Gradient(table, ids, rows)));
    ASSERT_OK(client->Pull(Reads().Rows(table, ids, rows)));
    EXPECT_THAT(rows, ::testing::ElementsAre(-2, -3));
  }
  program.Signal(SIGTERM);
  EXPECT_EQ(program.Wait(), 0) << program.errors();
  EXPECT_EQ(program.json(), cluster);
  ASSERT_EQ(cluster.at("nodes").size(), 3);
  for (const json& node : cluster.at("nodes")) EXPECT_TRUE(ProcessIsGone(node.at("pid"))) << node;
}

TEST(ClusterTest, PortInUseIsAnError) {
  const Program first({"cluster", "--mode", "sync", "--json"});
  const std::string address = AwaitCluster(first).at("address");
  const std::string port = address.substr(address.find(':') + 1);
  Program second({"cluster", "--mode", "sync", "--json", "--port", port});
  EXPECT_THAT(ErrorOf(second, 1), HasSubstr("127.0.0.1:" + port));
}

// The parameters are the files, the model and the mode.
using RealDataTest = ::testing::TestWithParam<std::tuple<std::string, std::string, std::string>>;

TEST_P(RealDataTest, DefaultsReachTheReferenceAuc) {
  const auto& [files, model, mode] = GetParam();
  const bool adult = files == "adult";
  const auto train = RealDataFile(adult ? "adult.data" : "a9a");
  const auto test = RealDataFile(adult ? "adult.test" : "a9a.t");
  if (!train || !test) GTEST_SKIP() << "TENSORKEEP_TEST_DATA has no " << files;
  if (kSanitized && (model != "lr" || adult != (mode == "async"))) {
    GTEST_SKIP() << "Sanitizers run one mode of lr on each dataset";
  }
  const json result = Train(Arguments{"--data", *train, "--eval-data", *test, "--model", model,
                                      "--mode", mode, "--ps", "2", "--workers", "2"} +
                            (adult ? Arguments{"--label", "15"} : Arguments{}));
  EXPECT_EQ(result.at("eval_records"), 16'281);
  EXPECT_GE(result.at("metrics").at("auc"), 0.900);
}

INSTANTIATE_TEST_SUITE_P(, RealDataTest,
                         ::testing::Combine(::testing::Values("a9a", "adult"),
                                            ::testing::Values("lr", "fm", "deepfm"),
                                            ::testing::Values("sync", "async")),
                         [](const auto& test) {
                           return absl::StrCat(std::get<0>(test.param), "_",
                                               std::get<1>(test.param), "_",
                                               std::get<2>(test.param));
                         });

}  // namespace
}  // namespace tensorkeep::cli
