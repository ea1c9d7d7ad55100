#include "cli/flags/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "base/text.h"
#include "cli/commands/checkpoint.h"
#include "cli/commands/control.h"
#include "cli/commands/image.h"
#include "cli/flags/access.h"
#include "cli/flags/common.h"
#include "cli/flags/help_text.h"
#include "cli/flags/kubernetes.h"
#include "cli/flags/node.h"
#include "cli/flags/serve.h"

namespace tensorkeep::cli {
namespace {

constexpr int64_t kMaxInterval = 1'000'000'000'000;
constexpr const char* kCheckpointCommand = "checkpoint";
constexpr const char* kImageCommand = "image";

void AddWorkerCount(FlagGroup group, int32_t& workers) {
  group.Whole("--workers", "M", 1, master::kMaxWorkers, Into(workers),
              WithDefault("Worker processes", workers));
}

void AddJsonFlag(FlagGroup group, JobFlags& job) {
  group.Switch("--json", job.json, "Print one JSON object on stdout");
}

// `saving` is null for a command that only reads.
void AddFailureFlags(CLI::App& command, JobFlags& job, SavingFlags* saving, bool has_workers) {
  FlagGroup group(command, "Failures");
  master::RestartPolicy& policy = job.restarts;
  if (saving != nullptr) AddDurability(group, saving->durability, saving->log_limit);
  AddMemoryBudget(group, job.memory_budget);
  AddSeconds(group, "--heartbeat-timeout", policy.heartbeat_timeout, "Replace a silent node after");
  if (has_workers) {
    AddSeconds(group, "--task-timeout", policy.task_timeout, "Replace a stuck worker after");
  }
  group.Whole("--max-restarts", "N", 0, 1'000'000, Into(policy.max_restarts),
              WithDefault("Per node, without progress", policy.max_restarts));
  FlagGroup hidden(command, "");
  hidden.Switch("--in-pod", job.in_pod, "");
  hidden.Text("--node-wrapper", "PROGRAM", job.node_wrapper, "");
}

// Returns --job-dir.
CLI::Option* AddCheckpointFlags(FlagGroup group, JobFlags& job, SavingFlags& flags) {
  CLI::Option* job_dir =
      group.Text("--job-dir", "DIR", job.job_dir, "Keeps checkpoints, and resumes [a new one]");
  group.Switch("--temporary", job.temporary, "Keep nothing")->excludes(job_dir)->option_text(" ");
  group
      .Text("--checkpoint-dir", "DIR", job.checkpoint_dir,
            "Shared storage that gets a copy of each")
      ->needs(job_dir);
  group.Whole("--checkpoint-every", "VERSIONS", int64_t{0}, kMaxInterval, Into(flags.every),
              "Save at each multiple [never]");
  group.Whole("--checkpoint-seconds", "T", int64_t{0}, kMaxInterval, Into(flags.seconds),
              WithDefault("Save this often; 0 is never", flags.seconds));
  group.Whole("--keep-checkpoints", "K", int64_t{0}, kMaxInterval, Into(flags.keep),
              WithDefault("How many to keep; 0 keeps all", kDefaultKeep));
  return job_dir;
}

void AddDataFlags(FlagGroup group, TrainFlags& flags) {
  master::GivenSettings& given = flags.request.given;
  CLI::Option* data =
      group.List("--data", "FILE...", flags.data, "Files, globs or folders [synthetic clicks]");
  group.List("--eval-data", "FILE...", flags.eval_data, "Scored after training")->needs(data);
  group.Whole("--eval-every", "VERSIONS", int64_t{0}, kMaxInterval, Into(flags.eval_every),
              "Also score it at each multiple [never]");
  group.Text("--label", "COLUMN", given.label, "The column to predict [detected]")->needs(data);
  group.List("--ignore", "COLUMN...", given.ignore, "Columns to leave out")->needs(data);
  group.List("--categorical", "COLUMN...", given.categorical, "Numbers that are categories")
      ->needs(data);
}

void AddPrecision(FlagGroup group, const char* name, std::optional<Precision>& precision,
                  const char* help) {
  group.Choice(name, "PRECISION", precision,
               {Precision::kFloat32, Precision::kBfloat16, Precision::kFloat16}, PrecisionName,
               WithDefault(help, PrecisionName(Precision::kFloat32)));
}

void AddModelFlags(FlagGroup group, master::GivenSettings& given) {
  const ModelConfig usual;
  const ModelConfig deep = DefaultModelConfig(ModelKind::kDeepFm);
  group.Choice("--model", "lr|fm|deepfm", given.model,
               {ModelKind::kLr, ModelKind::kFm, ModelKind::kDeepFm}, ModelName,
               WithDefault("The model to train", ModelName(usual.kind)));
  group.Choice("--objective", "binary|regression", given.objective,
               {Objective::kBinary, Objective::kRegression}, ObjectiveName,
               WithDefault("What the label is", ObjectiveName(usual.objective)));
  group.Whole("--dim", "D", 1, kMaxModelDim, Into(given.dim),
              WithDefault("fm, deepfm: embedding width", deep.dim));
  group
      .Whole(
          "--hidden", "UNITS...", 1, kMaxHiddenUnits,
          [&given](int32_t units) { given.hidden.push_back(units); },
          WithDefault("deepfm: hidden layer sizes", absl::StrJoin(deep.hidden, " ")))
      ->expected(1, -1)
      ->allow_extra_args()
      ->delimiter(',');
  AddPrecision(group, "--row-storage", given.storage, "How embeddings are kept");
}

void AddRetentionFlags(FlagGroup group, master::GivenSettings& given) {
  constexpr int64_t kLeast = Retention::kLeastBudget;
  constexpr int64_t kMost = Retention::kMaxSetting;
  group.Whole("--admit-after", "K", int64_t{1}, Retention::kMaxAdmitAfter, Into(given.admit_after),
              "Give an id a row at its Kth push [1]");
  group.Whole("--evict-after", "VERSIONS", int64_t{1}, kMost, Into(given.evict_after),
              "Evict rows not pushed for so long [never]");
  group.Whole("--max-rows", "N", kLeast, kMost, Into(given.max_rows),
              "Evict the stalest past this [no bound]");
  group.Whole("--max-counters", "N", kLeast, kMost, Into(given.max_counters),
              WithDefault("Ids that await admission", Retention().max_counters));
}

void AddTrainingFlags(FlagGroup group, master::GivenSettings& given) {
  const std::span<const OptimizerKind> optimizers = AllOptimizerKinds();
  group.Choice("--optimizer", "NAME", given.optimizer, {optimizers.begin(), optimizers.end()},
               OptimizerName, WithDefault("See below", OptimizerName(kDefaultOptimizerKind)));
  group.Real("--lr", given.learning_rate, "Learning rate [by model and optimizer]");
  group.Real("--weight-decay", given.weight_decay, "Weight decay [by model and optimizer]");
  group.Whole("--batch-size", "B", 1, master::kMaxBatchSize, Into(given.batch_size),
              WithDefault("Records in a minibatch", kDefaultBatchSize));
  group.Whole("--batches-per-step", "G", 1, kMaxSlotsPerStep, Into(given.batches_per_step),
              WithDefault("Sync mode: minibatches in a step", kDefaultBatchesPerStep));
  group.Whole("--epochs", "E", 1, master::kMaxEpochs, Into(given.epochs),
              WithDefault("Passes over the data", kDefaultEpochs));
  AddPrecision(group, "--transfer", given.transfer, "How rows and gradients travel");
}

CLI::App* AddTrain(CLI::App& app, TrainFlags& flags, master::SuccessPolicy& success) {
  CLI::App& train = *app.add_subcommand("train", help::kTrainSummary)->footer(help::kTrainFooter);
  master::RunRequest& request = flags.request;
  AddDataFlags({train, "Data"}, flags);
  AddModelFlags({train, "Model"}, request.given);
  AddRetentionFlags({train, "Tables"}, request.given);
  AddTrainingFlags({train, "Training"}, request.given);

  const FlagGroup cluster(train, "Cluster");
  AddClusterSettings(cluster, request.given, /*mode_is_required=*/false);
  AddShardCount(cluster, flags.job.shards);
  AddWorkerCount(cluster, flags.workers);

  FlagGroup checkpoints(train, "Checkpoints");
  CLI::Option* job_dir = AddCheckpointFlags(checkpoints, flags.job, flags.checkpoints);
  CLI::Option* next_run =
      checkpoints.Switch("--continue", request.next_run, "Train a finished job on new data")
          ->needs(job_dir)
          ->option_text(" ");
  checkpoints.Text("--init-from", "DIR", request.init_from, "Start from another job's weights")
      ->excludes(next_run);

  AddFailureFlags(train, flags.job, &flags.checkpoints, /*has_workers=*/true);
  FlagGroup(train, "Failures")
      .Choice("--success-policy", "chief|all-workers", success,
              {master::SuccessPolicy::kChief, master::SuccessPolicy::kAllWorkers},
              master::SuccessPolicyName,
              WithDefault("For -- COMMAND", master::SuccessPolicyName(success)));

  FlagGroup output(train, "Output");
  output.Text("--export", "FILE.safetensors", flags.export_file, "Write the final weights");
  AddJsonFlag(output, flags.job);
  return &train;
}

CLI::App* AddScoring(CLI::App& app, ScoreFlags& flags) {
  CLI::App& command =
      flags.predict
          ? *app.add_subcommand("predict", help::kPredictSummary)->footer(help::kPredictFooter)
          : *app.add_subcommand("evaluate", help::kEvaluateSummary)->footer(help::kEvaluateFooter);
  FlagGroup input(command, "Input");
  input.Text("--job-dir", "DIR", flags.job.job_dir, "The job that trained the model");
  input.Text("--checkpoint-dir", "DIR", flags.job.checkpoint_dir,
             "Or its copies on shared storage");
  input.Text("--version", "V", flags.version, "A checkpoint's number or tag [the newest]");
  input.List("--data", "FILE...", flags.data, "Files, globs or folders [its --eval-data]");
  const FlagGroup cluster(command, "Cluster");
  AddShardCount(cluster, flags.job.shards);
  AddWorkerCount(cluster, flags.workers);
  AddFailureFlags(command, flags.job, nullptr, /*has_workers=*/true);

  FlagGroup output(command, "Output");
  if (flags.predict) output.Text("--output", "FILE", flags.output, "Gets the scores [stdout]");
  AddJsonFlag(output, flags.job);
  return &command;
}

CLI::App* AddCluster(CLI::App& app, ClusterFlags& flags) {
  CLI::App& command =
      *app.add_subcommand("cluster", help::kClusterSummary)->footer(help::kClusterFooter);
  FlagGroup cluster(command, "Cluster");
  AddClusterSettings(cluster, flags.cluster, /*mode_is_required=*/true);
  AddShardCount(cluster, flags.job.shards);
  cluster.Whole("--port", "P", 0, UINT16_MAX, Into(flags.job.access.master.port),
                "The master's port [any free one]");
  AddCheckpointFlags({command, "Checkpoints"}, flags.job, flags.checkpoints);
  AddFailureFlags(command, flags.job, &flags.checkpoints, /*has_workers=*/false);
  AddJsonFlag({command, "Output"}, flags.job);
  return &command;
}

// `train` with a worker command is `cluster` with workers.
absl::StatusOr<ClusterFlags> WithCommand(const CLI::App& train, const TrainFlags& flags,
                                         WorkerCommand command) {
  for (const CLI::Option* option : train.get_options()) {
    const std::string& group = option->get_group();
    const std::string name = option->get_name();
    const bool built_in =
        group == "Data" || group == "Model" || group == "Tables" || group == "Training";
    if (!built_in || option->count() == 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is for the built-in models, and not for a worker command"));
  }
  if (command.words.empty()) return absl::InvalidArgumentError("name a worker command after --");
  command.workers = flags.workers;
  command.export_file = flags.export_file;
  command.next_run = flags.request.next_run;
  command.init_from = flags.request.init_from;
  TK_ASSIGN_OR_RETURN(const master::RunSettings settings,
                      master::WithDefaults(flags.request.given));
  return ClusterFlags{.job = flags.job,
                      .cluster = settings.Cluster(flags.job.shards),
                      .checkpoints = flags.checkpoints,
                      .command = std::move(command)};
}

absl::StatusOr<ScoreFlags> WithCommand(ScoreFlags flags, std::vector<std::string> words) {
  if (words.empty()) return absl::InvalidArgumentError("name a worker command after --");
  if (!flags.data.empty() || flags.output != "-") {
    return absl::InvalidArgumentError(
        "a worker command reads and writes its own files: leave out --data and --output");
  }
  flags.command = std::move(words);
  flags.predict = false;  // What it does is up to the command.
  return flags;
}

absl::StatusOr<TrainFlags> Checked(TrainFlags flags) {
  if (flags.eval_every > 0 && !flags.data.empty() && flags.eval_data.empty()) {
    return absl::InvalidArgumentError("--eval-every needs --eval-data");
  }
  if (flags.data.empty() && flags.job.job_dir.empty()) flags.job.temporary = true;  // The demo.
  // What a new run leaves out is only known from its job directory.
  if (!flags.request.next_run)
    TK_RETURN_IF_ERROR(master::WithDefaults(flags.request.given).status());
  return flags;
}

absl::StatusOr<ScoreFlags> Checked(ScoreFlags flags) {
  if (flags.job.job_dir.empty() && flags.job.checkpoint_dir.empty()) {
    return absl::InvalidArgumentError("--job-dir is required");
  }
  if (flags.predict && flags.job.kubernetes && flags.output == "-") {
    return absl::InvalidArgumentError("on Kubernetes the scores need an --output FILE on a volume");
  }
  if (flags.predict && flags.job.json && flags.output == "-") {
    return absl::InvalidArgumentError("--json takes stdout, so the scores need --output FILE");
  }
  return flags;
}

absl::StatusOr<ClusterFlags> Checked(ClusterFlags flags) {
  flags.cluster.shard_count = flags.job.shards;
  TK_RETURN_IF_ERROR(master::ValidateStaleness(flags.cluster));
  return flags;
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "tensorkeep " TENSORKEEP_VERSION, "Print the version");
    app_.set_help_flag("-h,--help", "Print this help");
    app_.get_formatter()->column_width(34);
    app_.require_subcommand(0, 1)->group("Commands");
    app_.footer(help::kFooter);
    train_command_ = AddTrain(app_, train_, worker_command_.success);
    evaluate_command_ = AddScoring(app_, evaluate_);
    predict_command_ = AddScoring(app_, predict_);
    cluster_command_ = AddCluster(app_, cluster_);
    serve_command_ = AddServeCommand(app_, serve_);
    checkpoint_command_ = app_.add_subcommand(kCheckpointCommand, kCheckpointSummary);
    for (const auto& [name, summary] : kControlCommands) app_.add_subcommand(name, summary);
    app_.add_subcommand(kImageCommand, kImageSummary);
    shard_command_ = AddShardCommand(app_, shard_, restore_);
    AddWorkerCommand(app_, worker_);
    for (const auto& [command, job] : {std::pair(train_command_, &train_.job),
                                       {evaluate_command_, &evaluate_.job},
                                       {predict_command_, &predict_.job},
                                       {cluster_command_, &cluster_.job}}) {
      AddAccessFlags(*command, job->access);
      launchers_.emplace_back(*command, *job);
    }
  }

  absl::StatusOr<Command> Parse(std::span<const std::string> arguments) {
    const auto dashes = std::ranges::find(arguments, "--");
    try {
      app_.parse(std::vector(std::make_reverse_iterator(dashes), arguments.rend()));
    } catch (const CLI::CallForHelp&) {
      return TextToPrint{std::string(absl::StripTrailingAsciiWhitespace(app_.help()))};
    } catch (const CLI::CallForVersion&) {
      return TextToPrint{app_.version()};
    } catch (const CLI::ExtrasError&) {
      return absl::InvalidArgumentError(
          absl::StrCat("unexpected argument ", base::Quote(app_.remaining(true).front())));
    } catch (const CLI::ArgumentMismatch& error) {
      return absl::InvalidArgumentError(Reword(error));
    } catch (const CLI::ParseError& error) {
      return absl::InvalidArgumentError(error.what());
    }
    if (app_.get_subcommands().empty()) return absl::InvalidArgumentError("name a command");
    for (LauncherFlags& launcher : launchers_) {
      TK_RETURN_IF_ERROR(launcher.Finish({dashes, arguments.end()}));
    }
    if (dashes != arguments.end()) {
      worker_command_.words.assign(dashes + 1, arguments.end());
      if (train_command_->parsed()) return WithCommand(*train_command_, train_, worker_command_);
      if (!evaluate_command_->parsed() && !predict_command_->parsed()) {
        return absl::InvalidArgumentError("this command takes no worker command after --");
      }
      TK_ASSIGN_OR_RETURN(
          ScoreFlags flags,
          WithCommand(evaluate_command_->parsed() ? evaluate_ : predict_, worker_command_.words));
      return Checked(std::move(flags));
    }
    if (train_command_->count("--success-policy") > 0) {
      return absl::InvalidArgumentError("--success-policy needs a worker command, after --");
    }
    if (train_command_->parsed()) return Checked(train_);
    if (evaluate_command_->parsed()) return Checked(evaluate_);
    if (predict_command_->parsed()) return Checked(predict_);
    if (cluster_command_->parsed()) return Checked(cluster_);
    if (serve_command_->parsed()) return serve_;
    if (checkpoint_command_->parsed()) return CheckpointArguments();
    if (!shard_command_->parsed()) return worker_;
    if (!restore_.job_dir.empty()) shard_.options.restore = restore_;
    return shard_;
  }

  std::string HelpCommand() const {
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    return absl::StrCat("tensorkeep ", chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help");
  }

 private:
  CLI::App app_{help::kSummary, "tensorkeep"};
  CLI::App* train_command_ = nullptr;
  CLI::App* evaluate_command_ = nullptr;
  CLI::App* predict_command_ = nullptr;
  CLI::App* cluster_command_ = nullptr;
  CLI::App* serve_command_ = nullptr;
  CLI::App* checkpoint_command_ = nullptr;
  CLI::App* shard_command_ = nullptr;
  TrainFlags train_;
  WorkerCommand worker_command_;
  ScoreFlags evaluate_;
  ScoreFlags predict_ = {.predict = true};
  ClusterFlags cluster_;
  ServeFlags serve_;
  ShardFlags shard_;
  WorkerFlags worker_;
  checkpoint::RestoreOptions restore_;
  std::deque<LauncherFlags> launchers_;
};

}  // namespace

Command ParseCommandLine(std::span<const std::string> arguments) {
  if (!arguments.empty() && arguments[0] == kCheckpointCommand) {
    return CheckpointArguments{{arguments.begin() + 1, arguments.end()}};
  }
  if (!arguments.empty() && arguments[0] == kImageCommand) {
    return ImageArguments{{arguments.begin() + 1, arguments.end()}};
  }
  const auto is_named = [&](const CommandSummary& command) { return arguments[0] == command.name; };
  if (!arguments.empty() && std::ranges::any_of(kControlCommands, is_named)) {
    return ControlArguments{{arguments.begin(), arguments.end()}};
  }
  Parser parser;
  absl::StatusOr<Command> command = parser.Parse(arguments);
  if (command.ok()) return *std::move(command);
  return UsageError{absl::StrCat(command.status().message(), " (see `", parser.HelpCommand(), "`)"),
                    std::ranges::find(arguments, "--json") < std::ranges::find(arguments, "--")};
}

}  // namespace tensorkeep::cli
