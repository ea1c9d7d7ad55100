#include "cli/flags/job.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "cli/flags/access.h"
#include "cli/flags/flag_group.h"
#include "cli/flags/help_text.h"
#include "core/placement.h"
#include "kubernetes/job/names.h"
#include "master/resume/run_settings.h"
#include "master/state/tasks/task_plan.h"
#include "s3/location.h"

namespace tensorkeep::cli {
namespace {

constexpr int64_t kMaxInterval = 1'000'000'000'000;

void AddReadFlags(FlagGroup group, ReadOptions& read) {
  group.Text("--encoding", "NAME", read.charset, "Such as windows-1252 or gbk [UTF-8]");
  group.Parsed("--separator", "TEXT", "up to 8 bytes without quotes, such as ';' or '\\t'",
               "Between cells [detected]", [&read](const std::string& text) {
                 if (!absl::CUnescape(text, &read.separator)) read.separator = text;
                 return IsValidSeparator(read.separator);
               });
  group.Choice("--date-order", "dmy|mdy", read.date_order,
               {DateOrder::kDayFirst, DateOrder::kMonthFirst}, DateOrderName,
               "Where a file cannot tell");
  group.List("--new-values", "COLUMN...", read.new_values, "May have only unseen categories");
}

void AddDataFlags(FlagGroup group, job::Description& job) {
  constexpr int32_t kMaxPatience = 1'000'000;
  job::GivenSettings& given = job.run.given;
  CLI::Option* data = group.List("--data", "FILE...", job.data.training,
                                 "Files, globs or folders [synthetic clicks]");
  group.Switch("--follow", job.data.follow, "Train on each new file, without end")
      ->needs(data)
      ->option_text(" ");
  group.List("--eval-data", "FILE...", job.data.evaluation, "Scored after training")->needs(data);
  group.Whole("--eval-every", "VERSIONS", int64_t{0}, kMaxInterval, Into(job.data.eval_every),
              "Also score it at each multiple [never]");
  group.Whole("--patience", "N", 1, kMaxPatience, Into(job.data.patience),
              "Stop after N scores that are no better");
  group.Text("--label", "COLUMN", given.label, "The column to predict [detected]")->needs(data);
  group.List("--ignore", "COLUMN...", given.ignore, "Columns to leave out")->needs(data);
  group.List("--categorical", "COLUMN...", given.categorical, "Numbers that are categories")
      ->needs(data);
  group.List("--numeric", "COLUMN...", given.numeric, "Numbers that are quantities")->needs(data);
  group.List("--multi-valued", "COLUMN...", given.multi_valued, "Lists, such as a|b|c")
      ->needs(data);
  group.Text("--weight", "COLUMN", given.weight, "Each record's weight [detected]")->needs(data);
  group.Text("--positive", "LABEL", given.positive, "The positive label [detected]")->needs(data);
  AddReadFlags(group, job.data.read);
}

void AddPrecision(FlagGroup group, const char* name, std::optional<Precision>& precision,
                  const char* help) {
  group.Choice(name, "PRECISION", precision,
               {Precision::kFloat32, Precision::kBfloat16, Precision::kFloat16}, PrecisionName,
               WithDefault(help, PrecisionName(Precision::kFloat32)));
}

void AddModelFlags(FlagGroup group, job::GivenSettings& given) {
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

void AddRetentionFlags(FlagGroup group, job::GivenSettings& given) {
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

void AddTrainingFlags(FlagGroup group, job::GivenSettings& given) {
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

void AddClusterFlags(FlagGroup group, job::Description& job) {
  const bool is_cluster = job.kind == job::Kind::kCluster;
  if (job.saves()) {
    const ClusterSettings usual;
    job::GivenSettings& given = job.run.given;
    const char* mode_help = "sync is reproducible; async never waits";
    group
        .Choice("--mode", "sync|async", given.mode, {Mode::kSync, Mode::kAsync}, ModeName,
                is_cluster ? mode_help : WithDefault(mode_help, ModeName(usual.mode)))
        ->required(is_cluster);
    group.Switch("--staleness-modulation", given.staleness_modulation,
                 "Async mode: divide rates by staleness");
    group.Whole("--seed", "S", uint64_t{0}, UINT64_MAX, Into(given.seed),
                WithDefault("Seeds all randomness", usual.seed));
  }
  group.Whole("--ps", "N", 1, int{kPartitionCount}, Into(job.nodes.shards),
              WithDefault("Shard processes", job.nodes.shards));
  if (job.saves()) {
    group.Whole("--standbys", "0|1", 0, 1, Into(job.nodes.standbys),
                WithDefault("Hot copies of each shard", job.nodes.standbys));
  }
  if (is_cluster) {
    group.Whole("--port", "P", 0, UINT16_MAX, Into(job.access.endpoints.port),
                "The master's port [any free one]");
  } else {
    group.Whole("--workers", "M", 1, job::kMaxWorkers, Into(job.nodes.workers),
                WithDefault("Worker processes", job.nodes.workers));
  }
}

void AddCheckpointFlags(FlagGroup group, job::Description& job) {
  job::Storage& storage = job.storage;
  CLI::Option* job_dir =
      group.Text("--job-dir", "DIR", storage.job_dir, "Keeps checkpoints, and resumes [a new one]");
  group.Switch("--temporary", storage.temporary, "Keep nothing")
      ->excludes(job_dir)
      ->option_text(" ");
  group.Text("--checkpoint-dir", "DIR", storage.checkpoint_dir,
             "A folder or s3:// prefix for their copies");
  group.Whole("--checkpoint-every", "VERSIONS", int64_t{0}, kMaxInterval,
              Into(storage.checkpoint_every), "Save at each multiple [never]");
  group.Whole("--checkpoint-seconds", "T", int64_t{0}, kMaxInterval,
              Into(storage.checkpoint_seconds),
              WithDefault("Save this often; 0 is never", storage.checkpoint_seconds));
  group.Whole("--keep-checkpoints", "K", int64_t{0}, kMaxInterval, Into(storage.keep),
              WithDefault("How many to keep; 0 keeps all", job::kDefaultKeep));
  if (job.kind != job::Kind::kTrain) return;
  CLI::Option* next_run =
      group.Switch("--continue", job.run.next_run, "Train a finished job on new data")
          ->option_text(" ");
  group.Text("--init-from", "DIR", job.run.init_from, "Start from another job's weights")
      ->excludes(next_run);
}

void AddInputFlags(FlagGroup group, job::Description& job) {
  group.Text("--job-dir", "DIR", job.storage.job_dir, "The job that trained the model");
  group.Text("--checkpoint-dir", "DIR", job.storage.checkpoint_dir,
             "Or its copies on shared storage");
  group.Text("--version", "V", job.run.version, "A checkpoint's number or tag [the newest]");
  group.List("--data", "FILE...", job.data.evaluation,
             "Files, folders, or - for stdin [its --eval-data]");
  AddReadFlags(group, job.data.read);
}

void AddFailureFlags(FlagGroup group, job::Description& job) {
  if (job.saves()) {
    Durability& durability = job.storage.durability;
    group.Choice("--durability", "none|process|disk", durability,
                 {Durability::kNone, Durability::kProcess, Durability::kDisk}, DurabilityName,
                 WithDefault("What an update survives", DurabilityName(durability)));
    group.Size("--log-limit", job.storage.log_limit, 1, "a size such as 512MiB",
               "Save at this much log [2x shard; 1GiB+]");
  }
  group.Size("--memory-budget", job.nodes.memory_budget, kLeastMemoryBudget,
             "a size such as 8GiB, from 64MiB", "Of each shard [its share of the limit]");
  group.Text("--spill-dir", "DIR", job.nodes.spill_dir, "A local disk for rows past the budget");
  job::RestartPolicy& policy = job.restarts;
  group.Seconds("--heartbeat-timeout", policy.heartbeat_timeout, "Replace a silent node after");
  if (job.kind != job::Kind::kCluster) {
    group.Seconds("--task-timeout", policy.task_timeout, "Replace a stuck worker after");
  }
  group.Whole("--max-restarts", "N", 0, 1'000'000, Into(policy.max_restarts),
              WithDefault("Per node, without progress", policy.max_restarts));
  if (job.kind != job::Kind::kTrain) return;
  group.Choice("--success-policy", "chief|all-workers", job.script.success,
               {job::SuccessPolicy::kChief, job::SuccessPolicy::kAllWorkers},
               job::SuccessPolicyName,
               WithDefault("For -- COMMAND", job::SuccessPolicyName(job.script.success)));
}

void AddHiddenFlags(FlagGroup group, job::Nodes& nodes) {
  group.Switch("--in-pod", nodes.in_pods, "");
  group.Size("--cache-bytes", nodes.cache_bytes, 1, "a size", "");
  group.Text("--node-wrapper", "PROGRAM", nodes.wrapper, "");
}

void AddOutputFlags(FlagGroup group, JobFlags& flags) {
  job::Description& job = flags.description;
  if (job.kind == job::Kind::kTrain) {
    group.Text("--export", "FILE.safetensors", job.output, "Write the final weights");
  } else if (job.kind == job::Kind::kPredict) {
    group.Text("--output", "FILE", job.output, "Gets the scores [stdout]");
  }
  group.Switch("--json", flags.json, "Print one JSON object on stdout");
}

CLI::App& AddJobCommand(CLI::App& app, job::Kind kind) {
  using enum job::Kind;
  const auto add = [&app](const char* name, const char* summary, const char* footer) -> CLI::App& {
    return *app.add_subcommand(name, summary)->footer(footer);
  };
  if (kind == kTrain) return add("train", help::kTrainSummary, help::kTrainFooter);
  if (kind == kEvaluate) return add("evaluate", help::kEvaluateSummary, help::kEvaluateFooter);
  if (kind == kPredict) return add("predict", help::kPredictSummary, help::kPredictFooter);
  return add("cluster", help::kClusterSummary, help::kClusterFooter);
}

}  // namespace

JobParser::JobParser(CLI::App& app, job::Kind kind) : command_(AddJobCommand(app, kind)) {
  job::Description& job = flags_.description;
  job.kind = kind;
  if (kind == job::Kind::kCluster) job.nodes.workers = 0;
  if (kind == job::Kind::kTrain) {
    AddDataFlags({command_, "Data"}, job);
    AddModelFlags({command_, "Model"}, job.run.given);
    AddRetentionFlags({command_, "Tables"}, job.run.given);
    AddTrainingFlags({command_, "Training"}, job.run.given);
  }
  if (!job.saves()) AddInputFlags({command_, "Input"}, job);
  AddClusterFlags({command_, "Cluster"}, job);
  if (job.saves()) AddCheckpointFlags({command_, "Checkpoints"}, job);
  AddFailureFlags({command_, "Failures"}, job);
  AddHiddenFlags({command_, ""}, job.nodes);
  AddOutputFlags({command_, "Output"}, flags_);
  AddAccessFlags(command_, job.access);
  launcher_.emplace(command_, job);
}

absl::StatusOr<JobFlags> JobParser::Finish(std::span<const std::string> rest) {
  job::Description& job = flags_.description;
  if (job.kind == job::Kind::kPredict && job.output == "-") job.output.clear();
  TK_ASSIGN_OR_RETURN(flags_.submit, launcher_->Finish(rest));
  if (!rest.empty()) TK_RETURN_IF_ERROR(TakeScript(rest.subspan(1)));
  if (job.saves() && job.storage.job_dir.empty()) TK_RETURN_IF_ERROR(DoWithoutJobDir());
  if (job.data.follow) TK_RETURN_IF_ERROR(PrepareToFollow());
  if (job.nodes.standbys > 0 && job.storage.durability == Durability::kNone) {
    return absl::InvalidArgumentError(
        "a standby follows its shard's log, and --durability none keeps no log");
  }
  if (!job.saves()) {
    TK_RETURN_IF_ERROR(CheckScoring());
  } else if (job.kind == job::Kind::kCluster || job.runs_script()) {
    TK_RETURN_IF_ERROR(master::ValidateStaleness(job.cluster_settings()));
  } else {
    TK_RETURN_IF_ERROR(CheckTraining());
  }
  return flags_;
}

absl::Status JobParser::DoWithoutJobDir() {
  job::Description& job = flags_.description;
  job::Storage& storage = job.storage;
  if ((flags_.submit || job.nodes.in_pods) && s3::IsUrl(storage.checkpoint_dir) &&
      !storage.temporary) {
    storage.unshared = true;
    storage.job_dir = kubernetes::kUnsharedJobDir;
    return absl::OkStatus();
  }
  for (const char* flag : {"--checkpoint-dir", "--continue"}) {
    const CLI::Option* option = command_.get_option_no_throw(flag);
    if (option != nullptr && option->count() > 0) {
      return absl::InvalidArgumentError(absl::StrCat(flag, " requires --job-dir"));
    }
  }
  return absl::OkStatus();
}

absl::Status JobParser::PrepareToFollow() {
  job::Description& job = flags_.description;
  for (const char* flag :
       {"--epochs", "--eval-data", "--eval-every", "--patience", "--export", "--temporary"}) {
    if (command_.count(flag) == 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(flag,
                     " does not go with --follow, which scores and trains on each record once, "
                     "saves it, and never ends"));
  }
  job.run.given.epochs = 1;
  if (command_.count("--checkpoint-seconds") == 0) job.storage.checkpoint_seconds = 1;
  return absl::OkStatus();
}

absl::Status JobParser::TakeScript(std::span<const std::string> words) {
  job::Description& job = flags_.description;
  if (job.kind == job::Kind::kCluster) return absl::InvalidArgumentError(kTakesNoScript);
  for (const CLI::Option* option : command_.get_options()) {
    const std::string& group = option->get_group();
    const bool built_in =
        group == "Data" || group == "Model" || group == "Tables" || group == "Training";
    const bool is_followed =
        job.data.follow && (option->get_name() == "--data" || option->get_name() == "--follow");
    if (!built_in || is_followed || option->count() == 0) continue;
    return absl::InvalidArgumentError(option->get_name() +
                                      " is for the built-in models, and not for a worker command");
  }
  if (words.empty()) return absl::InvalidArgumentError("name a worker command after --");
  job.script.words.assign(words.begin(), words.end());
  if (job.saves()) return absl::OkStatus();
  if (!job.data.evaluation.empty() || !job.output.empty()) {
    return absl::InvalidArgumentError(
        "a worker command reads and writes its own files: leave out --data and --output");
  }
  job.kind = job::Kind::kEvaluate;  // Any scores are the script's own business.
  return absl::OkStatus();
}

absl::Status JobParser::CheckTraining() {
  job::Description& job = flags_.description;
  if (command_.count("--success-policy") > 0) {
    return absl::InvalidArgumentError("--success-policy needs a worker command, after --");
  }
  const bool is_demo = job.data.training.empty();
  if (job.data.evaluates_midway() && !is_demo && job.data.evaluation.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(job.data.patience > 0 ? "--patience" : "--eval-every", " needs --eval-data"));
  }
  if (is_demo && job.storage.unshared) {
    return absl::InvalidArgumentError(
        "without a --job-dir, pods cannot share synthetic records; give --data");
  }
  if (is_demo && job.storage.job_dir.empty()) job.storage.temporary = true;
  // What a new run leaves out is only known from its job directory.
  return job.run.next_run ? absl::OkStatus() : master::WithDefaults(job.run.given).status();
}

absl::Status JobParser::CheckScoring() const {
  const job::Description& job = flags_.description;
  if (job.storage.home().empty()) return absl::InvalidArgumentError("--job-dir is required");
  if (std::ranges::count(job.data.evaluation, "-") > (flags_.submit ? 0 : 1)) {
    return absl::InvalidArgumentError("standard input can be read only once, and not by pods");
  }
  if (job.kind != job::Kind::kPredict || !job.output.empty()) return absl::OkStatus();
  if (flags_.submit) {
    return absl::InvalidArgumentError("on Kubernetes the scores need an --output FILE on a volume");
  }
  if (flags_.json) {
    return absl::InvalidArgumentError("--json takes stdout, so the scores need --output FILE");
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::cli
