#include <absl/time/clock.h>

#include <utility>

#include "checkpoint/tools/export.h"
#include "cli/commands/commands.h"
#include "cli/commands/output_guard.h"
#include "cli/commands/score_trial.h"
#include "cli/local_job.h"
#include "cli/output/json.h"
#include "cli/output/progress_display.h"
#include "cli/output/wording.h"
#include "master/resume/preparation.h"
#include "model/tensors.h"

namespace tensorkeep::cli {
namespace {

std::optional<checkpoint::RestoreOptions> OriginOf(const master::PreparedRun& run) {
  using Kind = checkpoint::RestoreOptions::Kind;
  if (!run.origin) return std::nullopt;
  const Version version = run.origin->version();
  if (run.start == master::Start::kWarm)
    return {{Kind::kWeightsOnly, run.origin->job_dir, version}};
  return {{run.start == master::Start::kNewRun ? Kind::kNewRun : Kind::kResume, "", version}};
}

class TrainCommand {
 public:
  TrainCommand(TrainFlags flags, LocalJob& job) : flags_(std::move(flags)), job_(job) {}

  ExitCode Run() {
    if (const absl::Status prepared = Prepare(); !prepared.ok()) return job_.Refuse(prepared);
    Introduce();
    const std::optional<master::JobOutcome> outcome = Train();
    if (!outcome) return ExitCode::kFailed;
    if (const absl::Status exported = job_.Export(outcome->version, flags_.export_file);
        !exported.ok()) {
      return job_.Fail(exported);
    }
    return job_.Succeed(flags_.job.json
                            ? TrainJson(*outcome, flags_.export_file)
                            : DescribeTrained(*outcome, job_.dir(), flags_.export_file));
  }

 private:
  absl::Status GuardExport() const {
    FilesInUse in_use = FilesOf(flags_.job);
    in_use.directories.push_back(flags_.request.init_from);
    for (const auto* data : {&flags_.data, &flags_.eval_data}) {
      in_use.inputs.insert(in_use.inputs.end(), data->begin(), data->end());
    }
    return GuardOutput("--export", flags_.export_file, in_use);
  }

  absl::Status Prepare() {
    TK_RETURN_IF_ERROR(GuardExport());
    TK_RETURN_IF_ERROR(job_.Open());
    if (!flags_.export_file.empty()) {
      TK_RETURN_IF_ERROR(checkpoint::CheckExportOutput(job_.store().fs(), flags_.export_file));
    }
    const master::DataSources sources = {flags_.data, flags_.eval_data, job_.dir().synthetic_data(),
                                         [this] { return job_.ShowBytes("Reading"); }};
    TK_ASSIGN_OR_RETURN(run_, master::PrepareRun(job_.store(), flags_.request, sources));
    TK_ASSIGN_OR_RETURN(
        tensors_, model::ModelTensors(run_.workload.model, run_.record.encoding.field_count()));
    const auto newest = run_.start == master::Start::kWarm ? std::nullopt : run_.origin;
    if (newest && !flags_.checkpoints.keep) flags_.checkpoints.keep = newest->manifest.keep;

    checkpoint::Incarnation wanted = {.settings = run_.record.settings.Cluster(flags_.job.shards),
                                      .origin = OriginOf(run_)};
    TK_ASSIGN_OR_RETURN(wanted.job, master::EncodeJobRecord(run_.record));
    TK_ASSIGN_OR_RETURN(options_, job_.Plan(wanted, flags_.checkpoints, newest));
    options_.start = run_.point;
    options_.workload = run_.workload;
    options_.trial = TrialOf(run_.workload);
    options_.workers = flags_.workers;
    master::CheckpointPolicy& policy = options_.storage.value().policy;
    policy.eval_every = flags_.eval_every;
    policy.at_end |= !flags_.export_file.empty();
    if (!policy.resumable) policy.every = 0;
    return absl::OkStatus();
  }

  void Introduce() {
    Console& console = job_.console();
    console.Say(DescribeSettings(flags_, run_, job_.dir()) + "\n");
    if (const auto start = DescribeStart(run_)) console.Say(*start);
    if (const auto logs = DescribeLogs(options_.succession)) console.Say(*logs);
    if (run_.start == master::Start::kWarm) {
      console.Say(DescribeWarmStart(master::MatchTensors(tensors_, run_.origin->manifest)));
    }
    for (const std::string& warning : DataWarnings(run_.workload)) console.Say(warning);
    if (const auto warning =
            IdleWorkerWarning(run_.workload, run_.record.settings.mode, flags_.workers)) {
      console.Say(*warning);
    }
    if (job_.dir().temporary() && flags_.checkpoints.every > 0) {
      console.Say("warning: --checkpoint-every does nothing in a temporary directory");
    }
  }

  std::optional<master::JobOutcome> Train() {
    ProgressDisplay display(job_.console());
    const master::JobObserver observer = {
        .on_progress =
            [&](const master::Progress& progress) { display.Update(absl::Now(), progress); },
        .on_evaluation =
            [this](const master::Evaluation& evaluation) {
              if (flags_.eval_every > 0) job_.console().Say(DescribeEvaluation(evaluation));
            }};
    return job_.Run(options_, run_.origin ? &*run_.origin : nullptr, {.observer = observer});
  }

  TrainFlags flags_;
  LocalJob& job_;
  master::PreparedRun run_;
  std::vector<TensorSpec> tensors_;
  master::JobOptions options_;
};

}  // namespace

ExitCode Run(const TrainFlags& flags) {
  return LocalJob::Host(flags.job, [&](LocalJob& job) { return TrainCommand(flags, job).Run(); });
}

}  // namespace tensorkeep::cli
