#include "host/master/plans.h"

#include <absl/strings/str_cat.h>

#include <system_error>
#include <utility>
#include <vector>

#include "checkpoint/mirror/history.h"
#include "checkpoint/mirror/mirror.h"
#include "core/worker_environment.h"
#include "host/master/score_trial.h"
#include "host/master/standard_input.h"
#include "master/resume/script_runs.h"
#include "master/runtime/script_file.h"
#include "model/tensors.h"

namespace tensorkeep::host {
namespace {

std::optional<checkpoint::RestoreOptions> OriginOf(const master::PreparedRun& run) {
  using Kind = checkpoint::RestoreOptions::Kind;
  if (!run.origin) return std::nullopt;
  const Version version = run.origin->version();
  if (run.start == master::Start::kWarm) {
    return {{Kind::kWeightsOnly, run.origin->job_dir, version}};
  }
  return {{run.start == master::Start::kNewRun ? Kind::kNewRun : Kind::kResume, "", version}};
}

master::StartingPoint StartingPointOf(const master::StoredJob& stored) {
  return {stored.version(), master::LoadTime(stored.manifest)};
}

// Tells the script which run it is in, and where a first run takes its weights from.
absl::Status PlanScript(const job::Description& job, const checkpoint::CheckpointStore& store,
                        JobPlan& plan) {
  TK_ASSIGN_OR_RETURN(const master::ScriptRecord record,
                      master::ReadScriptRecord(store, job.cluster_settings().mode));
  if (job.run.next_run && record.empty() && !plan.origin) {
    return absl::FailedPreconditionError(
        absl::StrCat("--continue needs a finished job, and ", job.storage.job_dir, " holds none"));
  }
  const std::string run = master::RunPrefix(record, job.run.next_run);
  plan.script_environment[kRunVariable] = run;
  if (const std::string& source = job.run.init_from; !source.empty() && run.empty()) {
    // Once the script has had a stage, it may no longer need the source.
    if (record.empty()) {
      TK_RETURN_IF_ERROR(master::PinJob(checkpoint::OpenCheckpoints(source), "").status());
    }
    plan.script_environment[kInitFromVariable] = checkpoint::RealPath(source);
  }
  return master::ReleaseKeptVersions(store, record, run);
}

// Whatever trained the model, sync shards serve their one version from memory.
JobPlan PlanReading(const job::Description& job, master::PinnedJob pinned) {
  const master::StoredJob& stored = pinned.job;
  const checkpoint::Incarnation incarnation = {
      .settings = {Mode::kSync, job.nodes.shards, stored.manifest.settings.seed},
      .origin = checkpoint::RestoreOptions{.job_dir = stored.job_dir, .version = stored.version()}};
  return {.options = {.resume = {incarnation}, .start = StartingPointOf(stored)},
          .origin = stored,
          .pin = std::move(pinned.pin)};
}

}  // namespace

absl::StatusOr<TrainingPlan> PlanTraining(HostedJob& hosted, const MakeScanProgress& progress) {
  TK_RETURN_IF_ERROR(hosted.Open());
  const job::Description& job = hosted.description();
  TrainingPlan training;
  auto& [plan, run, warm_start] = training;
  TK_ASSIGN_OR_RETURN(
      run, master::PrepareRun(hosted.dir().store(), job,
                              {hosted.dir().synthetic_data(), progress, hosted.replaces_master(),
                               std::bind_front(&Console::Say, &hosted.console())}));
  TK_ASSIGN_OR_RETURN(const std::vector<TensorSpec> tensors,
                      model::ModelTensors(run.workload.model, run.record.encoding.field_count()));
  if (run.start == master::Start::kWarm) {
    warm_start = master::MatchTensors(tensors, run.origin->manifest);
  }
  checkpoint::Incarnation wanted = {.settings = run.record.settings.Cluster(job.nodes.shards),
                                    .origin = OriginOf(run)};
  TK_ASSIGN_OR_RETURN(wanted.job, master::EncodeJobRecord(run.record));
  TK_ASSIGN_OR_RETURN(plan.options,
                      hosted.PlanSaving(wanted, warm_start ? std::nullopt : run.origin));
  plan.options.start = run.point;
  plan.options.workload = run.workload;
  plan.options.workload->looks_ahead = !job.nodes.spill_dir.empty();
  plan.options.trial = MakeScoreTrial(run.workload);
  plan.origin = run.origin;
  plan.pin = std::move(run.pin);
  return training;
}

absl::StatusOr<JobPlan> PlanCluster(HostedJob& hosted) {
  TK_RETURN_IF_ERROR(hosted.Open());
  const job::Description& job = hosted.description();
  JobPlan plan;
  TK_ASSIGN_OR_RETURN(plan.origin, master::RecoverJob(hosted.dir().store()));
  checkpoint::Incarnation wanted =
      master::StartingFrom(plan.origin, {.settings = job.cluster_settings()});
  if (plan.origin) {
    TK_ASSIGN_OR_RETURN(wanted.job, master::RecordForServing(wanted.settings, *plan.origin));
  }
  TK_ASSIGN_OR_RETURN(plan.options, hosted.PlanSaving(wanted, plan.origin));
  if (plan.origin) plan.options.start = StartingPointOf(*plan.origin);
  if (job.runs_script()) TK_RETURN_IF_ERROR(PlanScript(job, hosted.dir().store(), plan));
  return plan;
}

absl::StatusOr<ScoringPlan> PlanScoring(HostedJob& hosted, const MakeScanProgress& progress) {
  TK_RETURN_IF_ERROR(hosted.Open());
  const job::Description& job = hosted.description();
  const checkpoint::CheckpointStore store = checkpoint::ChooseCheckpoints(
      job.storage.job_dir, job.storage.checkpoint_dir, job.run.version);
  if (job.runs_script()) {
    TK_ASSIGN_OR_RETURN(master::PinnedJob pinned, master::PinJob(store, job.run.version));
    return ScoringPlan{PlanReading(job, std::move(pinned))};
  }
  const std::filesystem::path synthetic = hosted.dir().synthetic_data();
  const std::filesystem::path piped = hosted.dir().path() / "standard input";
  job::Description with_files = job;
  for (std::string& file : with_files.data.evaluation) {
    if (file != "-") continue;
    TK_RETURN_IF_ERROR(master::PinJob(store, job.run.version).status());  // Before a long wait.
    file = piped;
    TK_RETURN_IF_ERROR(SaveStandardInput(file, hosted.interruption()));
  }
  absl::StatusOr<master::PreparedScoring> prepared =
      master::PrepareScoring(store, with_files, {synthetic, progress});
  if (!prepared.ok()) return NamingStandardInput(prepared.status(), piped);
  master::PreparedScoring& scoring = *prepared;
  if (std::error_code absent; job.nodes.in_pods && std::filesystem::exists(synthetic, absent)) {
    return absl::InvalidArgumentError("pods cannot share synthetic records here; give --data");
  }
  JobPlan plan = PlanReading(job, std::move(scoring.origin));
  plan.options.workload = scoring.workload;
  if (job.kind == job::Kind::kPredict) {
    const auto records = static_cast<int64_t>(scoring.workload.evaluation_data.value().records());
    TK_ASSIGN_OR_RETURN(plan.scores,
                        data::ScoreWriter::Open(job.output.empty() ? "-" : job.output, records));
  }
  return ScoringPlan{std::move(plan), scoring.stored_data_changed};
}

}  // namespace tensorkeep::host
