#include "cli/local_job.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>

#include <fstream>
#include <tuple>
#include <utility>

#include "checkpoint/export.h"
#include "cli/json.h"
#include "cli/progress_display.h"
#include "core/worker_environment.h"
#include "launcher/process_launcher.h"
#include "master/status_file.h"

namespace tensorkeep {

namespace {

NodeCommand WorkerCommandFor(const action::StartNode& start, const std::string& master_address,
                             const std::vector<std::string>& words) {
  if (words.empty())
    return {.arguments = NodeArguments(WorkerFlags{start.node.id, master_address})};
  return {words.front(),
          {words.begin() + 1, words.end()},
          {{kAddressVariable, master_address},
           {kWorkerIdVariable, absl::StrCat(start.node.id)},
           {kRankVariable, absl::StrCat(start.rank)},
           {kWorkerCountVariable, absl::StrCat(start.workers)}}};
}

}  // namespace

absl::Status LocalJob::OpenTemporary() {
  TK_ASSIGN_OR_RETURN(dir_, JobDir::Open(""));
  return absl::OkStatus();
}

absl::Status LocalJob::Open() {
  const std::string& mirror_dir = flags_.checkpoint_dir;
  if (!mirror_dir.empty())
    TK_RETURN_IF_ERROR(CheckpointMirror::CheckPlace(mirror_dir, flags_.job_dir));
  TK_ASSIGN_OR_RETURN(dir_, JobDir::Open(flags_.job_dir));
  TK_ASSIGN_OR_RETURN(lock_, store().LockJob());
  TK_ASSIGN_OR_RETURN(stored_, ReadIncarnation(store()));
  if (!mirror_dir.empty()) TK_RETURN_IF_ERROR(RepairFrom(mirror_dir));
  // Once clients have been let in the rollback is past, even if its note could not be removed.
  if (stored_ && stored_->state != Incarnation::State::kNew) return absl::OkStatus();
  TK_ASSIGN_OR_RETURN(refilled_from_, ReadRefillNote(store()));
  return absl::OkStatus();
}

absl::Status LocalJob::RepairFrom(const std::string& mirror_dir) {
  const auto warn = [this](const std::string& message) { console_.Say("warning: " + message); };
  TK_ASSIGN_OR_RETURN(mirror_, CheckpointMirror::Open(mirror_dir));
  TK_ASSIGN_OR_RETURN(
      const std::optional<Version> repaired,
      mirror_->Repair(store(), stored_ ? stored_->job_id : 0, /*thorough=*/false, warn));
  if (repaired) {
    warn(absl::StrCat(flags_.job_dir, " lacked checkpoint files, and has version ", *repaired,
                      " again from ", mirror_dir));
  }
  return absl::OkStatus();
}

absl::StatusOr<JobOptions> LocalJob::Plan(Incarnation wanted, const SavingFlags& saving,
                                          const std::optional<StoredJob>& newest) {
  wanted.durability = saving.durability;
  wanted.keep = saving.kept();
  log_limit_ = saving.log_limit;
  const absl::StatusOr<std::optional<JobStatus>> last = ReadStatus(store());
  const bool failed = last.ok() && *last && (*last)->state() == ConditionType::kFailed &&
                      (*last)->conditions.back().reason != "Stopped";
  JobOptions options;
  TK_ASSIGN_OR_RETURN(options.succession, DecideSuccession(wanted, stored_, newest, failed));
  const bool finished = newest && newest->record && !newest->record->served &&
                        newest->version() >= newest->record->last_version;
  if (refilled_from_ && !finished) {
    options.succession.rollback = "the job directory has lost its logs, with any updates in them";
  }
  if (!stored_) {
    TK_ASSIGN_OR_RETURN(const bool has_logs, HasShardLogs(store()));
    if (has_logs) {
      options.succession.rollback =
          "the job directory has lost its incarnation file, without which its logs cannot be used";
    }
  }
  // The last master may have died before it had copied this one.
  if (mirror_ && newest) {
    TK_RETURN_IF_ERROR(mirror_->Add(store(), newest->version(), interruption_.token()));
  }
  // Nobody can resume from a temporary directory.
  const bool resumable = !dir_->temporary();
  options.storage = {store(),
                     {.every = saving.every,
                      .period = absl::Seconds(resumable ? saving.seconds : 0),
                      .at_end = resumable,
                      .resumable = resumable},
                     mirror_.get()};
  return options;
}

std::function<bool(uint64_t, uint64_t)> LocalJob::ShowBytes(const std::string& title) {
  return [display = StageDisplay(console_, title, "bytes"), stop = interruption_.token()](
             uint64_t done, uint64_t total) mutable {
    display.Update(absl::Now(), static_cast<int64_t>(done), static_cast<int64_t>(total));
    return !stop.stop_requested();
  };
}

std::optional<JobOutcome> LocalJob::Run(JobOptions options, const StoredJob* origin,
                                        JobOutlets outlets,
                                        const std::vector<std::string>& worker_command) {
  const absl::StatusOr<std::filesystem::path> program = ThisProgram();
  if (!program.ok()) {
    Fail(program.status());
    return std::nullopt;
  }
  options.restarts = flags_.restarts;
  options.host = flags_.listen_host;
  outlets.observer.on_event = std::bind_front(&LocalJob::Log, this);
  outlets.observer.on_ready = [this, then = outlets.observer.on_ready](const JobStatus& status) {
    // By now the stored status has the rollback. Open() passes over a note that stays.
    RemoveRefillNote(store()).IgnoreError();
    if (then) then(status);
  };
  const auto command = [&](const action::StartNode& start, const Incarnation& incarnation) {
    return start.node.role == Role::kShard
               ? ShardCommand(start, incarnation, options.storage.has_value())
               : WorkerCommandFor(start, incarnation.address, worker_command);
  };
  ProcessLauncher launcher(*program, dir_->logs(), flags_.node_wrapper);
  JobResult result = RunJob(options, {.launcher = launcher,
                                      .command = command,
                                      .interruption = interruption_.token(),
                                      .preemption = interruption_.preemption(),
                                      .observer = outlets.observer,
                                      .scores = outlets.scores});
  if (result.outcome.status.ok()) return std::move(result.outcome);

  // Some damage shows only when a shard reads the file, and then all that is seen is a node's exit.
  if (origin != nullptr && result.outcome.failed_while_loading) {
    if (absl::Status damage = FindDamage(*origin); !damage.ok()) {
      result = {{.status = std::move(damage)}};
    }
  }
  ReportFailure(result);
  return std::nullopt;
}

ExitCode LocalJob::Refuse(const absl::Status& error) {
  if (absl::IsCancelled(error)) return Fail(error);
  std::string message(error.message());
  if (refilled_from_) {
    absl::StrAppendFormat(
        &message,
        "\nThe checkpoints in %s came from --checkpoint-dir %s. If this is meant to be a new job, "
        "give both a new --checkpoint-dir and a new --job-dir.",
        flags_.job_dir, *refilled_from_);
  }
  return console_.Fail(ExitCode::kBadInput, message);
}

ExitCode LocalJob::Fail(const absl::Status& error) {
  const bool interrupted = absl::IsCancelled(error) && interruption_.token().stop_requested();
  return console_.Fail(ExitCode::kFailed,
                       interrupted ? "interrupted" : std::string(error.message()));
}

ExitCode LocalJob::Succeed(const std::string& result) {
  console_.Say("");
  return console_.PrintResult(result) ? ExitCode::kDone : ExitCode::kFailed;
}

absl::Status LocalJob::Export(Version version, const std::string& file) {
  if (file.empty()) return absl::OkStatus();
  const absl::StatusOr<ExportResult> exported =
      ExportCheckpoint(store(), version, {.output = file}, ShowBytes("Exporting"));
  return WithContext(exported.status(), "training has finished, but the export failed");
}

NodeCommand LocalJob::ShardCommand(const action::StartNode& start, const Incarnation& incarnation,
                                   bool saves) const {
  ShardServerOptions options = {.shard = start.node.id,
                                .settings = incarnation.settings,
                                .listen_address = flags_.listen_host + ":0",
                                .master_address = incarnation.address,
                                .restore = incarnation.origin,
                                .incarnation = incarnation.id,
                                .launch = start.launch};
  if (options.restore && options.restore->job_dir.empty()) options.restore->job_dir = dir_->path();
  if (saves) {
    options.job_dir = dir_->path();
    options.durability = incarnation.durability;
    options.new_log = incarnation.state == Incarnation::State::kNew;
    options.log_limit = log_limit_;
    options.checkpoint_dir = flags_.checkpoint_dir;
  }
  return {.arguments = NodeArguments(ShardFlags{options})};
}

void LocalJob::Log(const StatusEvent& event) {
  // The status has the events too, so a log that cannot be written loses nothing.
  std::ofstream(ProcessLauncher::LogPath(dir_->logs(), {Role::kMaster, 0}), std::ios::app)
      << absl::StrFormat("[%s] [%s] %s: %s\n",
                         absl::FormatTime("%F %H:%M:%E3S", event.time, absl::LocalTimeZone()),
                         event.warning ? "warning" : "info", event.reason, event.message);
  if (event.warning) console_.Say("warning: " + event.message);
  if (event.reason == "ShardRecovered") console_.Say(event.message);
}

void LocalJob::ReportFailure(const JobResult& result) {
  const JobOutcome& outcome = result.outcome;
  const std::string error(outcome.status.message());
  if (outcome.kind == JobOutcome::Kind::kInterrupted && !result.past.status.final()) {
    console_.Say(error);
    if (console_.json()) std::ignore = console_.PrintResult(PreemptedJson(error, outcome));
    return;
  }
  // Of a model that diverged, the message says all that there is to say.
  if (!outcome.culprit || absl::IsOutOfRange(outcome.status)) {
    console_.Fail(ExitCode::kFailed, error);
    return;
  }
  dir_->KeepLogs();
  const std::string log = ProcessLauncher::LogPath(dir_->logs(), *outcome.culprit);
  console_.Fail(ExitCode::kFailed, error, log);
  console_.Say(result.log_tail.empty()
                   ? absl::StrCat(log, " is empty.")
                   : absl::StrCat("The end of ", log, ":\n  ",
                                  absl::StrReplaceAll(result.log_tail, {{"\n", "\n  "}})));
}

}  // namespace tensorkeep
