#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <map>
#include <random>

#include "checkpoint/store/store.h"
#include "checkpoint/store/tags.h"
#include "tensorkeep/client.h"
#include "tests/support/process.h"
#include "tests/support/program.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::cli {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kRecords = 500;

// The label follows from the user and the ad. The last column never has a value.
std::string Clicks(uint32_t seed, int records = kRecords) {
  std::mt19937 random(seed);
  std::string text = "clicked,user,ad,note\n";
  for (int i = 0; i < records; ++i) {
    const int user = static_cast<int>(random() % 20);
    const int ad = static_cast<int>(random() % 20);
    absl::StrAppendFormat(&text, "%d,u%d,a%d,\n", user + ad > 19, user, ad);
  }
  return text;
}

std::vector<std::string> Lines(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

class SavedJobTest : public ::testing::Test {
 protected:
  // One epoch is 32 minibatches, or 8 steps.
  Arguments Train(const Arguments& more) const {
    return Arguments{"train", "--data", monday_, "--eval-data", tuesday_, "--batch-size", "16"} +
           more;
  }

  Arguments InJobDir(const Arguments& command) const {
    return command + Arguments{"--job-dir", store_.job_dir(), "--json"};
  }

  json Succeed(const Arguments& command) {
    Program program(InJobDir(command));
    EXPECT_EQ(program.Wait(), 0) << program.errors();
    said_ = program.errors();
    return program.json();
  }

  std::string Fail(const Arguments& command, int exit_code = 2) const {
    Program program(InJobDir(command));
    EXPECT_EQ(program.Wait(), exit_code) << program.errors();
    return program.json().at("error");
  }

  std::vector<Version> Versions() const { return store_.Versions().value(); }

  // Leaves the directory as if the job had been killed just after that checkpoint.
  void StopAt(Version last) const {
    for (const Version version : Versions()) {
      if (version > last) {
        ASSERT_TRUE(store_.Remove(version).value());
      }
    }
  }

  std::vector<Version> LoggedEvaluations() const {
    std::vector<Version> versions;
    for (const std::string& line : Lines(FileContent(store_.job_dir() / "metrics.jsonl"))) {
      if (absl::StrContains(line, "auc")) versions.push_back(json::parse(line).at("version"));
    }
    return versions;
  }

  std::map<fs::path, fs::file_time_type> Contents() const {
    std::map<fs::path, fs::file_time_type> contents;
    for (const auto& entry : fs::recursive_directory_iterator(store_.job_dir())) {
      contents[entry.path()] = entry.last_write_time();
    }
    return contents;
  }

  ScratchDir dir_;
  const std::string monday_ = dir_.Write("monday.csv", Clicks(1));
  const std::string tuesday_ = dir_.Write("tuesday.csv", Clicks(2));
  const checkpoint::CheckpointStore store_{dir_.path() / "job"};
  std::string said_;  // By the last command that succeeded.
};

TEST_F(SavedJobTest, ResumedOnOtherShardCountsSyncAdamEndsOnTheUninterruptedDigest) {
  const Arguments train = Train({"--model", "deepfm", "--optimizer", "adam", "--epochs", "2",
                                 "--checkpoint-every", "5", "--keep-checkpoints", "0"});
  const json uninterrupted = Succeed(train + Arguments{"--ps", "2"});
  ASSERT_THAT(Versions(), ElementsAre(5, 10, 15, 16));
  StopAt(5);
  EXPECT_EQ(Succeed(train + Arguments{"--ps", "3", "--workers", "1"}), uninterrupted);
  EXPECT_THAT(said_, HasSubstr("Resuming run 1 from version 5 of 16"));
  StopAt(10);
  EXPECT_EQ(Succeed(train + Arguments{"--ps", "1", "--workers", "3"}), uninterrupted);

  EXPECT_EQ(Succeed(train), uninterrupted);
  EXPECT_THAT(said_, HasSubstr("nothing is trained"));
  EXPECT_THAT(LoggedEvaluations(), ElementsAre(16));
}

TEST_F(SavedJobTest, KilledAsyncJobResumesAndCountsEachMinibatchOnce) {
  // 125 minibatches an epoch, so that a task has several.
  const Arguments train = {"train", "--data",   monday_, "--batch-size", "4", "--mode",
                           "async", "--epochs", "4",     "--workers",    "3"};
  {
    Program killed(InJobDir(
        train + Arguments{"--ps", "2", "--checkpoint-every", "20", "--keep-checkpoints", "0"}));
    ASSERT_TRUE(Eventually([this] { return Versions().size() >= 2; })) << killed.errors();
    killed.Signal(SIGKILL);
    killed.Wait();
  }
  StopAt(Versions().at(1));
  const json result = Succeed(train);
  EXPECT_THAT(said_, HasSubstr("Resuming"));
  EXPECT_EQ(result.at("records"), 4 * kRecords);
  EXPECT_EQ(Versions().back(), 500);
  EXPECT_EQ(store_.ReadManifest(500).value().tensors.at(0).step_count, 500);
}

TEST_F(SavedJobTest, EvaluationDuringTrainingIsOfExactlyItsVersion) {
  for (const std::string mode : {"sync", "async"}) {
    SCOPED_TRACE(mode);
    fs::remove_all(store_.job_dir());
    const std::string every = mode == "sync" ? "3" : "12";
    const json evaluations =
        Succeed(Train({"--mode", mode, "--model", "deepfm", "--epochs", "1", "--ps", "2",
                       "--eval-every", every, "--checkpoint-every", every}))
            .at("evaluations");
    ASSERT_EQ(evaluations.size(), 3);
    EXPECT_EQ(LoggedEvaluations(), Versions());
    const json& first = evaluations.at(0);
    const auto before = Contents();
    const json later = Succeed({"evaluate", "--version", first.at("version").dump()});
    EXPECT_EQ(later.at("metrics"), first.at("metrics"));
    EXPECT_NE(later.at("metrics"), evaluations.at(1).at("metrics"));
    EXPECT_EQ(later.at("records"), kRecords);
    EXPECT_EQ(Contents(), before);
  }
}

// With labels that are noise for a third of the records, and many ids, the model soon overfits.
class PatienceTest : public SavedJobTest {
 protected:
  static std::string NoisyClicks(uint32_t seed) {
    std::mt19937 random(seed);
    std::string text = "clicked,user,ad\n";
    for (int i = 0; i < kRecords; ++i) {
      const uint32_t ad = random() % 10;
      const bool clicked = random() % 3 == 0 ? random() % 2 == 0 : ad < 5;
      absl::StrAppendFormat(&text, "%d,u%d,a%d\n", clicked, random() % 400, ad);
    }
    return text;
  }

  static json LowestLoss(const json& result) {
    const json& all = result.at("evaluations");
    return *std::min_element(all.begin(), all.end(), [](const json& a, const json& b) {
      return a.at("metrics").at("logloss") < b.at("metrics").at("logloss");
    });
  }

  void SetUp() override {
    dir_.Write("monday.csv", NoisyClicks(1));
    dir_.Write("tuesday.csv", NoisyClicks(2));
  }

  const Arguments train_ = Train({"--model", "lr", "--lr", "0.1", "--epochs", "200"});
};

TEST_F(PatienceTest, StopsThatManyEpochsAfterTheBestAndKeepsIt) {
  const Arguments train = train_ + Arguments{"--patience", "3", "--keep-checkpoints", "1"};
  const json result = Succeed(train);
  const Version best = result.at("best").at("version");
  EXPECT_EQ(result.at("best"), LowestLoss(result));
  EXPECT_EQ(result.at("stopped_early"), true);
  EXPECT_THAT(Versions(), ElementsAre(best, best + Version{3} * 8));
  EXPECT_EQ(Succeed({"evaluate", "--version", "best"}).at("metrics"),
            result.at("best").at("metrics"));

  // The run has finished, whatever the next command's patience.
  for (const Arguments& again : {train, train_}) {
    EXPECT_EQ(Succeed(again).at("model_digest"), result.at("model_digest"));
    EXPECT_THAT(said_, HasSubstr("nothing is trained"));
  }
  const json next = Succeed(Train({"--continue", "--epochs", "1", "--patience", "3"}));
  EXPECT_EQ(next.at("stopped_early"), false);
  EXPECT_EQ(next.at("best").at("version"), result.at("version").get<Version>() + 8);
}

TEST_F(PatienceTest, AResumedRunStopsWhereAnUninterruptedOneDoes) {
  const Arguments train =
      train_ + Arguments{"--patience", "3", "--eval-every", "3", "--keep-checkpoints", "0"};
  const json whole = Succeed(train);
  const Version best = whole.at("best").at("version");
  for (const Version last : {best + 6, best + 3, best}) {
    ASSERT_TRUE(checkpoint::Tags(store_).Untag("early-stop").ok());
    StopAt(last);
    const json resumed = Succeed(train + Arguments{"--ps", absl::StrCat(1 + last % 2)});
    for (const char* key : {"version", "model_digest", "best"}) {
      EXPECT_EQ(resumed.at(key), whole.at(key)) << "from version " << last;
    }
  }
}

TEST_F(PatienceTest, TheEndOfARunMayBeItsBestVersion) {
  const json result =
      Succeed(Train({"--model", "lr", "--epochs", "1", "--eval-every", "3", "--patience", "1"}));
  EXPECT_EQ(result.at("stopped_early"), false);
  EXPECT_EQ(result.at("evaluations").size(), 3);
  EXPECT_EQ(store_.Resolve("best").value(), 8);
}

TEST_F(PatienceTest, AnAsyncRunStopsTooAndExportsItsBestVersion) {
  const std::string exported = dir_.path() / "best.safetensors";
  const std::string expected = dir_.path() / "expected.safetensors";
  const Arguments train =
      train_ + Arguments{"--mode", "async", "--patience", "2", "--export", exported};
  const json result = Succeed(train);
  EXPECT_EQ(result.at("stopped_early"), true);
  EXPECT_EQ(result.at("best"), LowestLoss(result));
  Succeed({"checkpoint", "export", "--version", "best", "--output", expected});
  EXPECT_EQ(FileContent(exported), FileContent(expected));
  EXPECT_EQ(Succeed(train).at("version"), result.at("version"));
}

TEST_F(SavedJobTest, OnlyTheNewestPermanentCheckpointsAreKept) {
  const std::string exported = dir_.path() / "model.safetensors";
  Succeed(Train({"--epochs", "1", "--checkpoint-every", "2", "--keep-checkpoints", "2",
                 "--eval-every", "3", "--export", exported}));
  EXPECT_THAT(Versions(), ElementsAre(6, 8));
  EXPECT_THAT(LoggedEvaluations(), ElementsAre(3, 6, 8));
  EXPECT_THAT(said_, HasSubstr("Version 3:  AUC 0."));
  EXPECT_THAT(FileContent(exported), HasSubstr("weights/ids"));

  Succeed(Train({"--continue", "--epochs", "1", "--lr", "0.01", "--checkpoint-every", "2"}));
  EXPECT_THAT(Versions(), ElementsAre(14, 16));
}

TEST_F(SavedJobTest, ConflictsAndDamageAreRefusedAndChangeNothing) {
  EXPECT_THAT(Fail({"evaluate"}), HasSubstr("no checkpoint"));
  EXPECT_THAT(Fail(Train({"--continue"})), HasSubstr("no checkpoint"));
  const Arguments train = Train({"--epochs", "1", "--checkpoint-every", "4"});
  Succeed(train);
  EXPECT_THAT(Fail({"evaluate", "--version", "5"}), HasSubstr("4, 8"));
  EXPECT_THAT(Fail({"cluster", "--mode", "async"}), HasSubstr("--mode: was sync, now async"));
  dir_.Write("monday.csv", Clicks(3));
  EXPECT_THAT(Fail(train + Arguments{"--lr", "0.75", "--seed", "2"}),
              AllOf(HasSubstr("now 0.75"), HasSubstr("--seed: was 0"), HasSubstr("--data: was")));
  dir_.Write("monday.csv", Clicks(1));

  fs::path table;
  for (const auto& file : fs::directory_iterator(store_.ShardDir(8, 0))) {
    if (file.path().extension() == ".sst" && file.hard_link_count() <= 2) {
      table = std::max(table, file.path());
    }
  }
  const auto names_damage = AllOf(HasSubstr(table), HasSubstr("good: 4\n"), HasSubstr("restore"));
  std::fstream(table, std::ios::in | std::ios::out) << "only a shard's read finds this";
  EXPECT_THAT(Fail(train, 1), names_damage);
  fs::remove(table);
  EXPECT_THAT(Fail(train), names_damage);
  EXPECT_THAT(Versions(), ElementsAre(4, 8));
}

TEST_F(SavedJobTest, CheckpointThatCannotBeWrittenNamesItsFileAndTheGoodVersions) {
  Succeed(Train({"--epochs", "1"}));
  // The limit passes to the job's processes. The new embeddings are several times as large.
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small = {.rlim_cur = 64 << 10, .rlim_max = usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  Program program(
      InJobDir(Train({"--continue", "--model", "fm", "--dim", "1024", "--durability", "none"})));
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);

  EXPECT_EQ(program.Wait(), 1);
  EXPECT_THAT(program.errors(), AllOf(HasSubstr(".sst"), HasSubstr("still good: 8")));
  EXPECT_THAT(Versions(), ElementsAre(8));
}

TEST_F(SavedJobTest, ContinueTrainsOnNewDataOnceEvenIfInterrupted) {
  const json first = Succeed(Train({"--model", "fm", "--dim", "2", "--epochs", "1"}));
  const Arguments next = {
      "train",  "--continue",         "--data", tuesday_, "--lr", "0.01", "--model",
      "deepfm", "--checkpoint-every", "6"};
  const json second = Succeed(next + Arguments{"--ps", "2"});
  EXPECT_EQ(second.at("version"), 16);
  EXPECT_EQ(second.at("records"), kRecords);
  const checkpoint::Manifest manifest = store_.ReadManifest(16).value();
  const checkpoint::SavedTensor& embeddings =
      manifest.tensors.at(manifest.FindTensor("embeddings").value());
  EXPECT_EQ(embeddings.step_count, 16);
  EXPECT_EQ(embeddings.spec.optimizer.learning_rate, 0.01);

  StopAt(12);
  EXPECT_THAT(Fail({"train", "--continue", "--data", monday_}), HasSubstr("version 12 of 16"));
  EXPECT_EQ(Succeed(next), second);
  EXPECT_EQ(Succeed(next), second);
}

TEST_F(SavedJobTest, InitFromCopiesWhatFitsAndListsTheRest) {
  const json source = Succeed(Train({"--model", "fm", "--epochs", "3"}));
  const fs::path base = dir_.path() / "base";
  fs::rename(store_.job_dir(), base);
  const json warm = Succeed(Train(
      {"--init-from", base, "--model", "fm", "--dim", "3", "--epochs", "1", "--lr", "1e-12"}));
  EXPECT_THAT(said_, AllOf(HasSubstr("copied: bias, weights"),
                           HasSubstr("embeddings: a table of width 8 there")));
  EXPECT_EQ(warm.at("version"), 8);
  EXPECT_GT(warm.at("metrics").at("auc"), 0.9);  // At that rate, it learnt none of this.
}

TEST_F(SavedJobTest, PredictScoresUnlabelledRecordsInInputOrder) {
  Succeed(Train({"--epochs", "2"}));
  constexpr int kScored = 5000;  // Several tasks.
  std::mt19937 random(4);
  std::vector<bool> likely;
  std::string text = "user,ad\n";
  while (likely.size() < kScored) {
    likely.push_back(random() % 2 == 0);
    text += likely.back() ? "u19,a19\n" : "u0,a0\n";
  }
  const std::string data = dir_.Write("new.csv", text);
  const std::string output = dir_.path() / "scores";
  const json result =
      Succeed({"predict", "--data", data, "--output", output, "--ps", "2", "--workers", "3"});
  EXPECT_EQ(result.at("records"), kScored);
  std::vector<bool> predicted;
  for (const std::string& line : Lines(FileContent(output)))
    predicted.push_back(std::stod(line) > 0.5);
  EXPECT_EQ(predicted, likely);
  EXPECT_THAT(Fail({"predict", "--data", data, "--output", data}), HasSubstr("replace the input"));

  Program piped({"predict", "--job-dir", store_.job_dir(), "--workers", "1"});
  ASSERT_EQ(piped.Wait(), 0) << piped.errors();
  EXPECT_EQ(Lines(piped.output()).size(), kRecords);
}

TEST_F(SavedJobTest, RunningJobIsLockedButCanBeEvaluated) {
  const Arguments train = Train({"--epochs", "1000000", "--checkpoint-seconds", "1",
                                 "--keep-checkpoints", "1", "--workers", "1"});
  Program running(InJobDir(train));
  ASSERT_TRUE(Eventually([this] { return !Versions().empty(); })) << running.errors();
  EXPECT_THAT(Fail(train), HasSubstr("in use"));
  EXPECT_GT(Succeed({"evaluate", "--workers", "1"}).at("version"), 0);
  running.Signal(SIGINT);
  EXPECT_EQ(running.Wait(), 1);
}

TEST_F(SavedJobTest, ClusterSavesByVersionAndAtTheEndAndResumes) {
  const std::vector<int64_t> ids = {-1, 7};
  for (const int shards : {2, 1}) {
    Program program(InJobDir(
        {"cluster", "--mode", "async", "--ps", absl::StrCat(shards), "--checkpoint-every", "3"}));
    ASSERT_TRUE(Eventually([&] { return program.output().ends_with("\n"); })) << program.errors();
    const Version start = program.json().at("version");
    ASSERT_OK_AND_ASSIGN(const auto client, Client::Connect(program.json().at("address")));
    ASSERT_OK_AND_ASSIGN(
        const Tensor table,
        client->Declare(TensorSpec::Table("t", 1, DefaultOptimizer(OptimizerKind::kSgd, 1))));
    std::vector<float> rows = {2, 3};
    for (Version version = start + 1; version <= start + 4; ++version) {
      ASSERT_OK(client->Push(Update().Gradient(table, ids, rows)));
      if (version % 3 == 0) {
        ASSERT_TRUE(Eventually([&] { return store_.Pin(version).ok(); }));
      }
    }
    ASSERT_OK(client->Pull(Reads().Rows(table, ids, rows)));
    EXPECT_THAT(rows, ElementsAre(-2 * (start + 4), -3 * (start + 4)));
    ASSERT_OK(client->Close());
    program.Signal(SIGTERM);
    ASSERT_EQ(program.Wait(), 0) << program.errors();
  }
  EXPECT_THAT(Versions(), ElementsAre(3, 4, 6, 8));
  EXPECT_THAT(Fail(Train({})), HasSubstr("--init-from"));
}

}  // namespace
}  // namespace tensorkeep::cli
