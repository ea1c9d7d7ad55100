#include <absl/time/clock.h>

#include "cli/commands/commands.h"
#include "cli/commands/output_guard.h"
#include "cli/local_job.h"
#include "cli/output/json.h"
#include "cli/output/progress_display.h"
#include "cli/output/wording.h"
#include "master/resume/preparation.h"

namespace tensorkeep::cli {
namespace {

// `evaluate` and `predict`. Their own job directory, for the nodes' logs, is a temporary one.
class ScoreCommand {
 public:
  ScoreCommand(const ScoreFlags& flags, LocalJob& job) : flags_(flags), job_(job) {}

  ExitCode Run() {
    if (!flags_.command.empty()) return RunScript();
    if (const absl::Status prepared = Prepare(); !prepared.ok()) return job_.Refuse(prepared);
    job_.console().Say(DescribeSettings(flags_, scoring_));
    for (const std::string& warning : DataWarnings(scoring_.workload)) job_.console().Say(warning);
    if (scoring_.stored_data_changed) {
      job_.console().Say("warning: the job's --eval-data files have changed since it read them");
    }
    const std::optional<master::JobOutcome> outcome = Score();
    if (!outcome) return ExitCode::kFailed;
    if (!flags_.predict) {
      return job_.Succeed(flags_.job.json ? EvaluateJson(*outcome) : DescribeEvaluated(*outcome));
    }
    if (const absl::Status written = scores_->Finish(); !written.ok()) return job_.Fail(written);
    if (scores_on_stdout()) return ExitCode::kDone;
    return job_.Succeed(flags_.job.json ? PredictJson(*outcome, records(), flags_.output)
                                        : DescribePredicted(*outcome, records(), flags_.output));
  }

 private:
  checkpoint::CheckpointStore Checkpoints() const {
    return checkpoint::ChooseCheckpoints(flags_.job.job_dir, flags_.job.checkpoint_dir,
                                         flags_.version);
  }

  ExitCode RunScript() {
    if (const absl::Status opened = job_.OpenTemporary(); !opened.ok()) return job_.Refuse(opened);
    const absl::StatusOr<master::PinnedJob> pinned = master::PinJob(Checkpoints(), flags_.version);
    if (!pinned.ok()) return job_.Refuse(pinned.status());
    const master::StoredJob& stored = pinned->job;
    master::JobOptions options = OptionsFor(stored);
    options.success = master::SuccessPolicy::kAllWorkers;
    std::optional<master::JobOutcome> outcome = job_.Run(options, &stored, {}, {flags_.command});
    if (!outcome) return ExitCode::kFailed;
    outcome->version = stored.version();
    return job_.Succeed(flags_.job.json ? EvaluateJson(*outcome) : DescribeEvaluated(*outcome));
  }

  master::JobOptions OptionsFor(const master::StoredJob& stored) const {
    // Whatever trained the model, sync shards serve their FIXED version from memory.
    const checkpoint::Incarnation incarnation = {
        .settings = {Mode::kSync, flags_.job.shards, stored.manifest.settings.seed},
        .origin =
            checkpoint::RestoreOptions{.job_dir = stored.job_dir, .version = stored.version()}};
    return {.succession = {incarnation},
            .start = {stored.version(), master::LoadTime(stored.manifest)},
            .workers = flags_.workers};
  }

  absl::Status Prepare() {
    TK_RETURN_IF_ERROR(CheckOutput());
    TK_RETURN_IF_ERROR(job_.OpenTemporary());
    const master::DataSources sources = {.evaluation = flags_.data,
                                         .synthetic_dir = job_.dir().synthetic_data(),
                                         .progress = [this] { return job_.ShowBytes("Reading"); }};
    TK_ASSIGN_OR_RETURN(
        scoring_, master::PrepareScoring(Checkpoints(), flags_.version, flags_.predict, sources));
    if (std::error_code none;
        flags_.job.in_pod && std::filesystem::exists(sources.synthetic_dir, none)) {
      return absl::InvalidArgumentError("pods cannot share synthetic records here; give --data");
    }
    if (!flags_.predict) return absl::OkStatus();
    TK_ASSIGN_OR_RETURN(scores_, data::ScoreWriter::Open(flags_.output, records()));
    return absl::OkStatus();
  }

  absl::Status CheckOutput() const {
    if (flags_.output == "-") return absl::OkStatus();
    FilesInUse in_use = FilesOf(flags_.job);
    in_use.inputs.insert(in_use.inputs.end(), flags_.data.begin(), flags_.data.end());
    return GuardOutput("--output", flags_.output, in_use);
  }

  std::optional<master::JobOutcome> Score() {
    const master::StoredJob& stored = scoring_.origin.job;
    ProgressDisplay display(job_.console(), flags_.predict ? "Predicting" : "Evaluating");
    master::JobObserver observer;
    // A bar would be drawn between the scores.
    if (!scores_on_stdout()) {
      observer.on_progress = [&](const master::Progress& progress) {
        display.Update(absl::Now(), progress);
      };
    }
    master::JobOptions options = OptionsFor(stored);
    options.workload = scoring_.workload;
    return job_.Run(options, &stored, {.observer = observer, .scores = scores_.get()});
  }

  const data::Dataset& data() const { return scoring_.workload.evaluation_data.value(); }
  int64_t records() const { return static_cast<int64_t>(data().records()); }
  bool scores_on_stdout() const { return flags_.predict && flags_.output == "-"; }

  const ScoreFlags& flags_;
  LocalJob& job_;
  master::PreparedScoring scoring_;
  std::unique_ptr<data::ScoreWriter> scores_;  // Null for `evaluate`.
};

}  // namespace

ExitCode Run(const ScoreFlags& flags) {
  return LocalJob::Host(flags.job, [&](LocalJob& job) { return ScoreCommand(flags, job).Run(); });
}

}  // namespace tensorkeep::cli
