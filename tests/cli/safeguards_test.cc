// That no command loses what a user has, or reports what is not so.

#include <absl/strings/str_format.h>

#include <csignal>
#include <random>

#include "checkpoint/log/incarnation.h"
#include "checkpoint/log/reader.h"
#include "core/cluster.h"
#include "master/runtime/script_file.h"
#include "master/runtime/status_file.h"
#include "tensorkeep/client.h"
#include "tests/support/process.h"
#include "tests/support/program.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::cli {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// Commands run in one folder, which has the data as "data.csv".
class SafeguardTest : public ::testing::Test {
 protected:
  static constexpr int kMinibatches = 20;

  SafeguardTest() {
    std::mt19937 random(1);
    std::string text = "clicked,user,ad\n";
    for (int i = 0; i < 10 * kMinibatches; ++i) {
      const int user = static_cast<int>(random() % 20);
      const int ad = static_cast<int>(random() % 20);
      absl::StrAppendFormat(&text, "%d,u%d,a%d\n", user + ad > 19, user, ad);
    }
    dir_.Write("data.csv", text);
  }

  static Arguments TrainIn(const std::string& job_dir, const Arguments& more = {}) {
    return Arguments{"train",        "--job-dir", job_dir,    "--data", "data.csv",
                     "--batch-size", "10",        "--epochs", "1"} +
           more;
  }

  std::unique_ptr<Program> Launch(Arguments words) const {
    words.insert(std::ranges::find(words, "--"), "--json");
    return std::make_unique<Program>(words, dir_.path());
  }

  json ResultOf(Program& program, int exit_code) {
    EXPECT_EQ(program.Wait(), exit_code) << program.errors();
    said_ = program.errors();
    return program.json();
  }

  json Do(const Arguments& words, int exit_code = 0) { return ResultOf(*Launch(words), exit_code); }
  std::string Refusal(const Arguments& words) { return Do(words, 2).value("error", ""); }

  // Runs `before` in each node's process, where $2 is the node's command.
  Arguments Wrapping(const std::string& before) const {
    const std::string wrapper = dir_.Write("wrapper", "#!/bin/sh\n" + before + "\nexec \"$@\"\n");
    fs::permissions(wrapper, fs::perms::owner_all);
    return {"--node-wrapper", wrapper, "--heartbeat-timeout", "1000"};
  }

  static constexpr const char* kAwaitGate = "until [ -e gate ]; do sleep 0.05; done";
  Arguments WorkersHeld() const {
    return Wrapping(absl::StrCat("[ $2 = run-worker ] && ", kAwaitGate));
  }
  void OpenGate() const { dir_.Write("gate", ""); }

  master::JobStatus Stored() const {
    return master::ReadStatus(store_).value().value_or(master::JobStatus());
  }

  // As another client of the async job in "job", which it waits for.
  void PushBeside(int pushes, float gradient = 1) const {
    ASSERT_TRUE(Eventually([&] { return Stored().state() == master::ConditionType::kRunning; }));
    ASSERT_OK_AND_ASSIGN(const auto client, Client::Connect(Stored().address));
    ASSERT_OK_AND_ASSIGN(
        const Tensor table,
        client->Declare(TensorSpec::Table("beside", 1, DefaultOptimizer(OptimizerKind::kSgd, 1))));
    const std::vector<int64_t> ids = {1};
    const std::vector<float> gradients = {gradient};
    for (int i = 0; i < pushes; ++i)
      ASSERT_OK(client->Push(Update().Gradient(table, ids, gradients)));
    ASSERT_OK(client->Close());
    ASSERT_TRUE(Eventually([&] { return Stored().version >= pushes; }));
  }

  ScratchDir dir_;
  const checkpoint::CheckpointStore store_{dir_.path() / "job"};
  std::string said_;  // By the last command that ended.
};

TEST_F(SafeguardTest, StatusFileCannotHaveLogsDiscarded) {
  const Arguments train = TrainIn("job", {"--mode", "async"});
  const auto killed = Launch(train + WorkersHeld());
  PushBeside(3);
  killed->Signal(SIGKILL);
  killed->Wait();
  // As an earlier attempt's status is, if a crash keeps the later ones from the disk.
  master::JobStatus stale;
  stale.Set(master::ConditionType::kFailed, "JobFailed", "the disk is full", absl::UnixEpoch());
  ASSERT_OK(master::WriteStatus(store_, stale));

  EXPECT_THAT(Refusal(train + Arguments{"--lr", "0.5"}), HasSubstr("its logs may hold updates"));
  EXPECT_EQ(Do(train).at("version"), 3 + kMinibatches);
}

TEST_F(SafeguardTest, LogOfAShardInAPodIsWholeOnAnotherNode) {
  const auto cluster = Launch(Arguments{"cluster", "--mode", "async", "--job-dir", "job"} +
                              Wrapping(R"([ $2 = run-shard ] && set -- "$@" --own-container)"));
  PushBeside(3);
  const IncarnationId incarnation = checkpoint::ReadIncarnation(store_).value().value().id;
  ASSERT_OK_AND_ASSIGN(
      const checkpoint::LogReader log,
      checkpoint::LogReader::Open({store_, 0, incarnation, checkpoint::CurrentBoot() + 1}));
  EXPECT_OK(log.CheckComplete());
  EXPECT_EQ(log.LastVersion().value(), 3);
}

TEST_F(SafeguardTest, FailedRunGivesWayToAnotherWithAWarningEvenWithoutItsStatus) {
  Do(TrainIn("job", {"--model", "deepfm", "--optimizer", "sgd", "--lr", "1e30"}), 1);
  fs::remove(master::StatusPath(store_));
  Do(TrainIn("job"));
  EXPECT_THAT(said_, HasSubstr("later updates are gone: the last run failed"));
}

TEST_F(SafeguardTest, NoOutputReplacesAnythingInAJobDirectoryOrItsMirror) {
  Do(TrainIn("job", {"--checkpoint-dir", "mirror"}));
  Do({"checkpoint", "restore", "--job-dir", "job", "--to", "copy"});
  std::vector<fs::path> files;
  for (const char* folder : {"job", "mirror"}) {
    for (const auto& entry : fs::recursive_directory_iterator(dir_.path() / folder)) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
  }
  ASSERT_GT(files.size(), 10);
  for (const fs::path& file : files) {
    // The command is another job's, and names neither.
    ASSERT_THAT(Refusal({"checkpoint", "export", "--job-dir", "copy", "--output", file}),
                HasSubstr("keeps for its job"))
        << file;
  }
}

TEST_F(SafeguardTest, EachCommandRefusesAnOutputThatIsInUseUnderAnyName) {
  Do(TrainIn("job"));
  const std::string manifest = store_.ManifestPath(kMinibatches / 4);
  fs::create_directory_symlink("job/checkpoints", dir_.path() / "link");
  fs::create_symlink(manifest, dir_.path() / "soft");
  fs::create_hard_link(manifest, dir_.path() / "hard");
  fs::create_hard_link(dir_.path() / "data.csv", dir_.path() / "hard.csv");
  const std::string data = FileContent(dir_.path() / "data.csv");
  dir_.Write("new.csv", data);
  dir_.Write("secret", "secret");
  dir_.Write("script.sh", "true");

  const Arguments predict = {"predict", "--job-dir", "job", "--data", "new.csv", "--output"};
  const Arguments warm = TrainIn("next", {"--init-from", "job", "--export"});
  for (const Arguments& command :
       {predict, warm, {"checkpoint", "export", "--job-dir", "job", "--output"}}) {
    for (const char* output : {"job/../job/incarnation", "link/5/manifest", "link/9", "soft",
                               "hard", "./data.csv", "hard.csv"}) {
      EXPECT_THAT(Refusal(command + Arguments{output}), HasSubstr("give another --"))
          << command[0] << " " << output;
    }
  }
  for (const Arguments& command :
       {predict + Arguments{"new.csv"},
        predict + Arguments{"secret", "--token-file", "secret"},
        warm + Arguments{"new.csv", "--eval-data", "n*.csv"},
        warm + Arguments{"next/incarnation"},
        {"train", "--export", "script.sh", "--", "sh", "script.sh"},
        {"checkpoint", "restore", "--job-dir", "job", "--to", "job/checkpoints/9"},
        TrainIn("job/shards/1")}) {
    EXPECT_THAT(Refusal(command), HasSubstr("give another --")) << command.back();
  }
  EXPECT_FALSE(fs::exists(dir_.path() / "next"));
  EXPECT_EQ(FileContent(dir_.path() / "data.csv"), data);
  Do({"checkpoint", "verify", "--job-dir", "job"});
}

TEST_F(SafeguardTest, NewJobDirectoryAndMirrorAreForTheirOwnerAlone) {
  Do(TrainIn("job", {"--checkpoint-dir", "mirror"}));
  for (const char* folder : {"job", "mirror"}) {
    EXPECT_EQ(fs::status(dir_.path() / folder).permissions(), fs::perms::owner_all);
  }
}

TEST_F(SafeguardTest, OutputMayBeNewOrEarlierInTheJobDirectory) {
  for (int round = 0; round < 2; ++round) {
    Do(TrainIn("job", {"--export", "job/model.safetensors"}));
    Do({"predict", "--job-dir", "job", "--data", "data.csv", "--output", "job/scores.txt"});
    EXPECT_THAT(FileContent(store_.job_dir() / "model.safetensors"), HasSubstr("weights/ids"));
  }
}

TEST_F(SafeguardTest, ModelWithoutAJobDirIsKeptInANewOneThatIsNoData) {
  Refusal({"train", "--data", "absent.csv"});
  EXPECT_FALSE(fs::exists(dir_.path() / "tensorkeep-jobs"));

  const json first = Do({"train", "--data", "."});
  const std::string kept = first.value("job_dir", "");
  ASSERT_EQ(fs::path(kept).parent_path(), fs::canonical(dir_.path()) / "tensorkeep-jobs");
  EXPECT_THAT(said_, HasSubstr(kept));
  EXPECT_EQ(Do({"evaluate", "--job-dir", kept, "--data", "data.csv"}).at("model_digest"),
            first.at("model_digest"));

  const json second = Do({"train", "--data", "*"});
  EXPECT_EQ(second.at("model_digest"), first.at("model_digest"));
  EXPECT_NE(second.at("job_dir"), kept);
}

TEST_F(SafeguardTest, WorkerCommandsAndClustersKeepTheirJobsToo) {
  EXPECT_EQ(
      Do({"status", "--job-dir", Do({"train", "--", "true"}).value("job_dir", "")}).at("state"),
      "Succeeded");
  EXPECT_TRUE(fs::exists(Do({"train", "--", "false"}, 1).value("job_dir", "")));

  const auto cluster = Launch({"cluster", "--mode", "async"});
  ASSERT_TRUE(Eventually([&] { return cluster->output().ends_with("\n"); }));
  cluster->Signal(SIGINT);
  const checkpoint::CheckpointStore kept(ResultOf(*cluster, 0).value("job_dir", ""));
  EXPECT_EQ(kept.Versions().value().size(), 1);
}

TEST_F(SafeguardTest, ModelIsKeptInTmpdirIfTheWorkingDirectoryHasNoRoomForIt) {
  dir_.Write("tensorkeep-jobs", "a file is in the way");
  const auto train = Launch({"train", "--data", "data.csv"});
  const fs::path kept = ResultOf(*train, 0).value("job_dir", "");
  EXPECT_EQ(kept.parent_path(), train->temporary_dir());
  EXPECT_TRUE(fs::exists(kept / "checkpoints"));
}

TEST_F(SafeguardTest, OtherClientsPushesDoNotEndAResumedRun) {
  constexpr int kOthers = kMinibatches + 5;
  const Arguments train = TrainIn("job", {"--mode", "async"});
  const auto preempted = Launch(train + WorkersHeld());
  PushBeside(kOthers);
  preempted->Signal(SIGTERM);
  ASSERT_EQ(ResultOf(*preempted, 1).at("version"), kOthers);

  EXPECT_THAT(Refusal(train + Arguments{"--continue"}), HasSubstr("version 25 of 45"));
  const json resumed = Do(train);
  EXPECT_EQ(resumed.at("version"), kOthers + kMinibatches);
  EXPECT_EQ(Do(train), resumed);
  EXPECT_THAT(said_, HasSubstr("nothing is trained"));
}

TEST_F(SafeguardTest, RunBesideOtherClientsReportsEvaluatesAndExportsItsRealVersions) {
  constexpr int kOthers = kMinibatches + 5;
  const auto train =
      Launch(TrainIn("job", {"--mode", "async", "--eval-data", "data.csv", "--eval-every", "10",
                             "--workers", "1", "--export", "model.safetensors"}) +
             WorkersHeld());
  PushBeside(kOthers);
  OpenGate();
  const json result = ResultOf(*train, 0);
  ASSERT_EQ(result.value("version", 0), kOthers + kMinibatches);
  std::vector<Version> evaluated;
  for (const json& evaluation : result.at("evaluations"))
    evaluated.push_back(evaluation.at("version"));
  EXPECT_THAT(evaluated, ::testing::IsSupersetOf({40, 45}));
  const json saved = Do({"evaluate", "--job-dir", "job"});
  for (const char* key : {"version", "model_digest", "metrics"})
    EXPECT_EQ(saved.at(key), result.at(key));
}

TEST_F(SafeguardTest, OtherClientsCannotTakeAStepFromASyncRun) {
  const auto train = Launch(TrainIn("job") + WorkersHeld());
  ASSERT_TRUE(Eventually([&] { return Stored().state() == master::ConditionType::kRunning; }));
  ASSERT_OK_AND_ASSIGN(const auto client, Client::Connect(Stored().address));
  const auto refused = StatusIs(absl::StatusCode::kFailedPrecondition, "--mode async");
  EXPECT_THAT(client->Push(Update()), refused);
  EXPECT_THAT(client->Push(Update(), StepSlot{.records = 0}), refused);
  OpenGate();
  EXPECT_EQ(ResultOf(*train, 0).at("model_digest"), Do(TrainIn("alone")).at("model_digest"));
}

TEST_F(SafeguardTest, OtherClientsPushesDoNotFinishAStageThatARollbackUndid) {
  fs::create_directory(store_.job_dir());
  const StageSpec spec = {.kind = StageKind::kTrain, .records = 3, .batch_size = 1};
  ASSERT_OK(
      master::WriteScriptRecord(store_, {{.spec = spec, .stream_run = 1, .last_version = 3}}));
  const auto cluster = Launch({"cluster", "--mode", "async", "--job-dir", "job"});
  PushBeside(3);
  EXPECT_THAT(master::ReadScriptRecord(store_, Mode::kAsync).value(), IsEmpty());
}

TEST_F(SafeguardTest, RunWhoseLastStepDivergesFailsAndSavesNothing) {
  const Arguments one_step = {"--batches-per-step", "20", "--optimizer", "sgd", "--model", "fm"};
  for (const auto& [rates, cause] :
       {std::pair(Arguments{"--lr", "1e30", "--weight-decay", "1e30"}, "holds NaN or Inf"),
        std::pair(Arguments{"--lr", "1e30"}, "diverged to NaN or Inf")}) {  // Only the scores are.
    fs::remove_all(store_.job_dir());
    const json result = Do(TrainIn("job", one_step + rates), 1);
    EXPECT_THAT(result.value("error", ""), AllOf(HasSubstr(cause), HasSubstr("--lr")));
    EXPECT_EQ(Stored().conditions.back().reason, "Diverged");
    EXPECT_THAT(store_.Versions().value(), IsEmpty());
  }
}

TEST_F(SafeguardTest, WorkerCommandThatLeavesInfiniteWeightsFails) {
  const auto train =
      Launch({"train", "--job-dir", "job", "--mode", "async", "--", "sh", "-c", kAwaitGate});
  PushBeside(2, 3e38F);
  OpenGate();
  EXPECT_THAT(ResultOf(*train, 1).value("error", ""),
              AllOf(HasSubstr("beside"), HasSubstr("NaN or Inf")));
}

TEST_F(SafeguardTest, StoppedJobIsSuspendedAndNothingSaysThatItFailed) {
  const Arguments train = TrainIn("job", {"--mode", "async"});
  const auto stopped = Launch(train + WorkersHeld());
  PushBeside(1);
  const json status = Do({"stop", "--job-dir", "job"});
  EXPECT_EQ(status.at("state"), "Suspended");
  EXPECT_THAT(status.dump(), Not(HasSubstr("Failed")));
  for (const json& counts : status.at("replicas")) EXPECT_EQ(counts.at("failed"), 0);
  const json result = ResultOf(*stopped, 1);
  EXPECT_EQ(result.at("state"), "Suspended");
  EXPECT_EQ(result.value("version", 0), 1);
  EXPECT_THAT(said_, Not(HasSubstr("error")));
  EXPECT_EQ(Do(train).at("state"), "Succeeded");
}

TEST_F(SafeguardTest, StopThatIsStoredAsAFailureReadsAsSuspended) {
  fs::create_directory(store_.job_dir());
  master::JobStatus stored;
  stored.Set(master::ConditionType::kFailed, "Stopped", "interrupted", absl::UnixEpoch());
  ASSERT_OK(master::WriteStatus(store_, stored));
  EXPECT_EQ(Do({"status", "--job-dir", "job"}).at("state"), "Suspended");
}

TEST_F(SafeguardTest, ShardThatDiesForLackOfMemoryIsSaidTo) {
  const Arguments dying = Wrapping("ulimit -c 0; echo '  what():  std::bad_alloc'; kill -ABRT $$");
  EXPECT_THAT(Do(TrainIn("job", {"--max-restarts", "1"}) + dying, 1).value("error", ""),
              HasSubstr("ps-0 ran out of memory"));
}

}  // namespace
}  // namespace tensorkeep::cli
