#include "cli/output/job_text.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <utility>
#include <vector>

#include "base/text.h"
#include "cli/output/numbers.h"
#include "core/cluster.h"

namespace tensorkeep::cli {
namespace {

// A heading over aligned names and values.
class Group {
 public:
  explicit Group(std::string heading) : text_(std::move(heading)) {}

  Group& Add(const std::string& name, const absl::AlphaNum& value) {
    absl::StrAppendFormat(&text_, "\n  %-17s %s", name, value.Piece());
    return *this;
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

std::string DataGroup(const job::Data& files, const master::Workload& workload) {
  Group group("Data");
  if (files.training.empty())
    group.Add("source", "synthetic clicks, generated as --data is not given");
  if (files.follow) {
    group.Add("training", "each file of " + absl::StrJoin(files.training, ", "));
    group.Add("evaluation", "of each minibatch, before it is trained on");
  } else {
    group.Add("training", workload.training_data.value().Describe());
    group.Add("evaluation", workload.evaluation_data ? workload.evaluation_data->Describe()
                                                     : "none; give --eval-data for metrics");
  }
  if (files.eval_every > 0) group.Add("evaluate every", Counted(files.eval_every, "version"));
  if (files.patience > 0) group.Add("patience", Counted(files.patience, "evaluation"));
  for (const std::string& line : workload.encoding().Describe()) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(line, absl::MaxSplits(": ", 1));
    group.Add(parts.first, parts.second);
  }
  return group.text();
}

std::string ModelGroup(const ModelConfig& model) {
  Group group("Model");
  group.Add("model", ModelName(model.kind)).Add("objective", ObjectiveName(model.objective));
  if (model.dim > 0) group.Add("dim", model.dim);
  if (!model.hidden.empty()) group.Add("hidden", absl::StrJoin(model.hidden, " "));
  if (model.storage != Precision::kFloat32) group.Add("row storage", PrecisionName(model.storage));
  if (model.retention.is_set()) group.Add("retention", ToString(model.retention));
  return group.text();
}

std::string TrainingGroup(const master::RunSettings& settings, bool follows) {
  Group group("Training");
  group.Add("optimizer", OptimizerName(settings.model.optimizer))
      .Add("lr", base::Shortest(settings.model.learning_rate))
      .Add("weight decay", base::Shortest(settings.model.weight_decay))
      .Add("batch size", settings.batch_size);
  if (settings.mode == Mode::kSync) group.Add("batches per step", settings.batches_per_step);
  if (!follows) group.Add("epochs", settings.epochs);
  const Precision transfer = settings.model.transfer;
  if (transfer != Precision::kFloat32) group.Add("transfer", PrecisionName(transfer));
  return group.text();
}

std::string ClusterGroup(const ClusterSettings& cluster, int32_t workers) {
  Group group("Cluster");
  group.Add("mode",
            absl::StrCat(ModeName(cluster.mode),
                         cluster.staleness_modulation ? ", with staleness modulation" : ""));
  group.Add("seed", cluster.seed).Add("shards", cluster.shard_count);
  if (workers > 0) group.Add("workers", workers);
  return group.text();
}

std::string CheckpointGroup(const job::Storage& storage, const host::JobDirectory& dir) {
  Group group("Checkpoints");
  group.Add("durability", DurabilityName(storage.durability));
  if (dir.temporary()) {
    return group.Add("job directory", "temporary; --job-dir keeps the model and the logs").text();
  }
  std::string when;
  if (storage.checkpoint_every > 0)
    absl::StrAppend(&when, "every ", Counted(storage.checkpoint_every, "version"), ", ");
  if (storage.checkpoint_seconds > 0)
    absl::StrAppend(&when, "every ", Counted(storage.checkpoint_seconds, "second"), ", ");
  group.Add("job directory", dir.path().string());
  if (!storage.checkpoint_dir.empty()) group.Add("copied to", storage.checkpoint_dir);
  return group.Add("taken", when + "at the end")
      .Add("kept", storage.kept() == 0 ? "all" : absl::StrCat("the newest ", storage.kept()))
      .text();
}

std::string MetricsGroup(const metrics::Metrics& metrics) {
  const auto fixed = [](double value) { return absl::StrFormat("%.4f", value); };
  Group group("Evaluation");
  group.Add("records", Grouped(metrics.records));
  if (metrics.logloss) {
    group.Add("AUC", metrics.auc ? fixed(*metrics.auc) : "undefined: all labels are of one class");
    group.Add("log loss", fixed(*metrics.logloss));
  }
  for (const auto& [name, value] : metrics.named) group.Add(name, absl::StrFormat("%.6g", value));
  if (metrics.accuracy) group.Add("accuracy", fixed(*metrics.accuracy));
  if (metrics.rmse) group.Add("RMSE", absl::StrFormat("%.6g", *metrics.rmse));
  return group.text();
}

}  // namespace

std::string DescribeTraining(const job::Description& job, const master::PreparedRun& run,
                             const host::JobDirectory& dir) {
  const master::RunSettings& settings = run.record.settings;
  return absl::StrJoin({DataGroup(job.data, run.workload), ModelGroup(settings.model),
                        TrainingGroup(settings, job.data.follow),
                        ClusterGroup(settings.Cluster(job.nodes.shards), job.nodes.workers),
                        CheckpointGroup(job.storage, dir)},
                       "\n");
}

std::string DescribeScoring(const job::Description& job, const master::StoredJob& origin,
                            const master::Workload& workload) {
  Group group(job.kind == job::Kind::kPredict ? "Predicting" : "Evaluating");
  group.Add("job directory", origin.job_dir)
      .Add("version", origin.version())
      .Add("data", workload.evaluation_data.value().Describe())
      .Add("shards", job.nodes.shards)
      .Add("workers", job.nodes.workers);
  return absl::StrCat(group.text(), "\n", ModelGroup(workload.model));
}

std::string DescribeCluster(const job::Description& job, const host::JobDirectory& dir) {
  return absl::StrCat(ClusterGroup(job.cluster_settings(), job.nodes.workers), "\n",
                      CheckpointGroup(job.storage, dir));
}

std::optional<std::string> DescribeStart(const master::PreparedRun& run) {
  if (!run.origin) return std::nullopt;
  const master::JobRecord& record = run.record;
  const Version version = run.origin->version();
  if (run.start == master::Start::kWarm) {
    return absl::StrFormat("Starting from the weights of version %d in %s, %s feature encoding.",
                           version, run.origin->job_dir,
                           run.origin->record ? "with its" : "which has no");
  }
  if (run.start == master::Start::kNewRun) {
    return absl::StrFormat("Starting run %d from version %d.", record.run, version);
  }
  if (record.training_data.followed) {
    return absl::StrFormat("Resuming run %d from version %d.", record.run, version);
  }
  if (run.start == master::Start::kResume) {
    return absl::StrFormat("Resuming run %d from version %d of %d.", record.run, version,
                           master::EndOfRun(record, run.origin->manifest));
  }
  return absl::StrFormat(
      "Run %d has finished with this data and these settings, at version %d, so nothing is "
      "trained.",
      record.run, version);
}

std::optional<std::string> DescribeLogs(const master::ResumePlan& resume) {
  if (resume.save_first) {
    const int32_t shards = resume.save_first->settings.shard_count;
    return absl::StrFormat(
        "The job may have updates that no checkpoint has, so its %s will first save what %s.",
        Counted(shards, "old shard"), shards == 1 ? "its log holds" : "their logs hold");
  }
  if (resume.incarnation.state != checkpoint::Incarnation::State::kOpen) return std::nullopt;
  return "The job may have updates that no checkpoint has, so its logs are replayed.";
}

std::string DescribeWarmStart(const master::WarmStart& start) {
  std::string text = absl::StrCat(
      "  copied: ", start.copied.empty() ? "nothing" : absl::StrJoin(start.copied, ", "));
  for (const std::string& mismatch : start.mismatches) {
    absl::StrAppend(&text, "\n  mismatch: ", mismatch);
  }
  return text;
}

std::optional<std::string> IdleWorkerWarning(const master::Workload& workload, Mode mode,
                                             int32_t workers) {
  const int64_t busy = workload.Plan(mode).max_busy_workers();
  if (busy >= workers) return std::nullopt;
  const bool step_is_full = mode == Mode::kSync && busy == workload.schedule.batches_per_step;
  return absl::StrFormat(
      "warning: %d of %d workers would sit idle, as %s; use --workers %d, or %s", workers - busy,
      workers,
      step_is_full ? absl::StrCat("--batches-per-step is ", busy) : "there are too few minibatches",
      busy, step_is_full ? "raise --batches-per-step" : "lower --batch-size");
}

std::string DescribeEvaluation(const master::Evaluation& evaluation) {
  const metrics::Metrics& metrics = evaluation.metrics;
  std::string text = absl::StrCat("Version ", evaluation.version, ":");
  if (metrics.auc) absl::StrAppendFormat(&text, "  AUC %.4f", *metrics.auc);
  if (metrics.logloss) absl::StrAppendFormat(&text, "  log loss %.4f", *metrics.logloss);
  if (metrics.accuracy) absl::StrAppendFormat(&text, "  accuracy %.4f", *metrics.accuracy);
  if (metrics.rmse) absl::StrAppendFormat(&text, "  RMSE %.6g", *metrics.rmse);
  for (const auto& [name, value] : metrics.named)
    absl::StrAppendFormat(&text, "  %s %.6g", name, value);
  return text;
}

std::string DescribeTrained(const master::JobOutcome& outcome, const host::JobDirectory& dir,
                            const std::string& exported) {
  Group group(outcome.stopped_early ? "Succeeded, and stopped early" : "Succeeded");
  group.Add("version", outcome.version);
  if (outcome.records > 0) group.Add("records trained", Grouped(outcome.records));
  group.Add("model digest", outcome.model_digest);
  if (!dir.temporary()) group.Add("saved in", dir.path().string());
  if (!exported.empty() && !outcome.best) group.Add("exported to", exported);
  if (!outcome.metrics) return group.text();
  if (!outcome.best) return absl::StrCat(group.text(), "\n", MetricsGroup(*outcome.metrics));
  Group best("Best");
  best.Add("version", outcome.best->version);
  if (!dir.temporary()) best.Add("use it with", "--version best");
  if (!exported.empty()) best.Add("exported to", exported);
  return absl::StrCat(group.text(), "\n", best.text(), "\n", MetricsGroup(outcome.best->metrics));
}

std::string DescribeEvaluated(const master::JobOutcome& outcome) {
  Group group("Succeeded");
  group.Add("version", outcome.version).Add("model digest", outcome.model_digest);
  if (!outcome.metrics) return group.text();
  return absl::StrCat(group.text(), "\n", MetricsGroup(*outcome.metrics));
}

std::string DescribePredicted(const master::JobOutcome& outcome, int64_t records,
                              const std::string& output) {
  return Group("Succeeded")
      .Add("version", outcome.version)
      .Add("records scored", Grouped(records))
      .Add("model digest", outcome.model_digest)
      .Add("scores", output)
      .text();
}

}  // namespace tensorkeep::cli
