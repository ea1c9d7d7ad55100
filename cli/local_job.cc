#include "cli/local_job.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>

#include <fstream>
#include <utility>

#include "base/system.h"
#include "checkpoint/tools/export.h"
#include "cli/commands/output_guard.h"
#include "cli/flags/node.h"
#include "cli/log_echo.h"
#include "cli/output/json.h"
#include "cli/output/progress_display.h"
#include "cli/output/status_text.h"
#include "cli/submit.h"
#include "core/cluster.h"
#include "core/worker_environment.h"
#include "launcher/process_launcher.h"
#include "master/runtime/status_file.h"

namespace tensorkeep::cli {

namespace {

// For a lock on shared storage to lapse, once its holder's machine has gone.
constexpr absl::Duration kPredecessorPatience = absl::Minutes(5);
// Before Kubernetes replaces a Job's pod.
constexpr absl::Duration kLongestJobBackOff = absl::Minutes(10);

// Whatever `is_over` fails to find out is reported by the step that follows.
void AwaitPredecessor(absl::FunctionRef<bool()> is_over) {
  const absl::Time deadline = absl::Now() + kPredecessorPatience;
  while (!is_over() && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(200));
}

}  // namespace

ExitCode LocalJob::Host(const JobFlags& flags, absl::FunctionRef<ExitCode(LocalJob&)> command) {
  if (flags.kubernetes) return Submit(flags);
  LocalJob job(flags);
  absl::StatusOr<std::unique_ptr<JobSite>> site =
      flags.in_pod ? OpenPodSite(job.console_, job.interruption_) : MakeProcessSite(flags);
  if (!site.ok()) {
    const ExitCode code = job.Fail(site.status());
    return absl::IsUnavailable(site.status())
               ? static_cast<ExitCode>(launcher::kTemporaryFailureCode)
               : code;
  }
  job.site_ = *std::move(site);
  if (const std::optional<ExitCode> verdict = job.site_->Verdict()) return *verdict;
  const ExitCode code = command(job);
  if (job.page_) job.page_->ShowTheEnd();
  return job.site_->Leave(code);
}

absl::Status LocalJob::OpenAccess() {
  const Endpoints endpoints = site_->EndpointsOf({launcher::Role::kMaster, 0}, 0);
  rpc::CredentialFiles& files = credential_files_ = flags_.access.credentials;
  if (files.token.empty() && !flags_.access.insecure && !rpc::IsLoopback(endpoints.host)) {
    files.token = dir_->path() / kTokenFile;
    TK_RETURN_IF_ERROR(rpc::EnsureTokenFile(files.token));
    console_.Say("Clients need the token in " + files.token);
  }
  // A worker command may change its directory.
  for (std::string* path : {&files.token, &files.tls_cert, &files.tls_key, &files.tls_ca}) {
    std::error_code ignored;
    if (!path->empty()) *path = std::filesystem::absolute(*path, ignored);
  }
  TK_ASSIGN_OR_RETURN(credentials_, LoadForServers(files));
  return OpenPorts(endpoints);
}

absl::Status LocalJob::OpenPorts(const Endpoints& endpoints) {
  const launcher::NodeId master = {launcher::Role::kMaster, 0};
  page_ = std::make_unique<monitor::StatusPage>(
      dir_->is_new() ? dir_->path().string() : flags_.job_dir, store());
  TK_RETURN_IF_ERROR(ports_.Open(master, endpoints, credentials_, page_->Pages()));
  if (endpoints.metrics_port != 0) return absl::OkStatus();
  // A page that is open in a browser looks for the next master where the last one was.
  const std::optional<master::JobStatus> last = master::ReadStatus(store()).value_or(std::nullopt);
  const absl::Status opened =
      ports_.OpenAnywhere(master, endpoints, credentials_, page_->Pages(), last ? last->page : "");
  if (!opened.ok()) console_.Say(absl::StrCat("warning: no status page: ", opened.message()));
  return absl::OkStatus();
}

absl::Status LocalJob::OpenTemporary() {
  TK_ASSIGN_OR_RETURN(dir_, JobDir::Open(""));
  return OpenAccess();
}

absl::Status LocalJob::Open() {
  const std::string& mirror_dir = flags_.checkpoint_dir;
  if (!mirror_dir.empty())
    TK_RETURN_IF_ERROR(checkpoint::CheckpointMirror::CheckPlace(mirror_dir, flags_.job_dir));
  TK_RETURN_IF_ERROR(GuardOutput("--job-dir", flags_.job_dir, {}));
  TK_RETURN_IF_ERROR(GuardOutput("--checkpoint-dir", mirror_dir, {}));
  // A pod may be given another user each time, who shares the volume's group.
  if (!flags_.in_pod) {
    for (const std::string& folder : {flags_.job_dir, mirror_dir}) MakePrivateIfNew(folder);
  }
  const bool needs_one = flags_.job_dir.empty() && !flags_.temporary;
  TK_ASSIGN_OR_RETURN(dir_, needs_one ? JobDir::MakeNew() : JobDir::Open(flags_.job_dir));
  TK_RETURN_IF_ERROR(OpenAccess());
  const checkpoint::CheckpointStore own = store();
  if (site_->has_predecessor())
    AwaitPredecessor([&] { return !own.IsJobLocked().value_or(false); });
  TK_ASSIGN_OR_RETURN(lock_, own.LockJob());
  // Its shards may still be writing a checkpoint, or reading one for an evaluation.
  if (site_->has_predecessor()) {
    AwaitPredecessor([&] {
      const absl::Status cleared = master::RecoverJob(own).status();
      return cleared.ok() || absl::IsDataLoss(cleared);
    });
  }
  TK_ASSIGN_OR_RETURN(stored_, checkpoint::ReadIncarnation(store()));
  if (!mirror_dir.empty()) TK_RETURN_IF_ERROR(RepairFrom(mirror_dir));
  // Once clients have been let in the rollback is past, even if its note could not be removed.
  if (stored_ && stored_->state != checkpoint::Incarnation::State::kNew) return absl::OkStatus();
  TK_ASSIGN_OR_RETURN(refilled_from_, checkpoint::ReadRefillNote(store()));
  return absl::OkStatus();
}

absl::Status LocalJob::RepairFrom(const std::string& mirror_dir) {
  const auto warn = [this](const std::string& message) { console_.Say("warning: " + message); };
  TK_ASSIGN_OR_RETURN(mirror_, checkpoint::CheckpointMirror::Open(mirror_dir));
  TK_ASSIGN_OR_RETURN(
      const std::optional<Version> repaired,
      mirror_->Repair(store(), stored_ ? stored_->job_id : 0, /*thorough=*/false, warn));
  if (repaired) {
    warn(absl::StrCat(flags_.job_dir, " lacked checkpoint files, and has version ", *repaired,
                      " again from ", mirror_dir));
  }
  return absl::OkStatus();
}

absl::StatusOr<master::JobOptions> LocalJob::Plan(checkpoint::Incarnation wanted,
                                                  const SavingFlags& saving,
                                                  const std::optional<master::StoredJob>& newest) {
  wanted.durability = saving.durability;
  wanted.keep = saving.kept();
  log_limit_ = saving.log_limit;
  if (saving.durability == Durability::kNone) site_->SaveOnSigterm();
  if (newest && ports_.metrics() != nullptr) {
    ports_.metrics()->ReportCheckpoint(newest->version(), newest->manifest.created);
  }
  master::JobOptions options;
  TK_ASSIGN_OR_RETURN(options.succession, master::DecideSuccession(wanted, stored_, newest));
  const bool finished = newest && newest->record && !newest->record->served &&
                        master::IsFinished(*newest->record, newest->manifest);
  if (refilled_from_ && !finished) {
    options.succession.rollback = "the job directory has lost its logs, with any updates in them";
  }
  if (!stored_) {
    TK_ASSIGN_OR_RETURN(const bool has_logs, checkpoint::HasShardLogs(store()));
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

std::optional<master::JobOutcome> LocalJob::Run(master::JobOptions options,
                                                const master::StoredJob* origin,
                                                const JobOutlets& outlets,
                                                const WorkerProgram& worker) {
  const absl::StatusOr<launcher::Launcher*> launcher = site_->OpenLauncher(*dir_);
  if (!launcher.ok()) {
    Fail(launcher.status());
    return std::nullopt;
  }
  options.master = site_->Master();
  const Endpoints endpoints = site_->EndpointsOf(options.master.node, 0);
  options.host = endpoints.host;
  options.advertised_host = endpoints.advertised_host;
  options.port = endpoints.port;
  options.credentials = credentials_;
  options.page = ports_.url();
  if (!options.page.empty())
    console_.Say("Status page: " + DescribePage(options.page, flags_.in_pod));
  page_->Preview();
  options.restarts = flags_.restarts;
  if (dir_->is_new()) options.resuming_command += " with --job-dir " + dir_->path().string();
  options.workers = site_->Workers().value_or(options.workers);
  LogEcho echo(console_);
  const auto command = [&](const master::action::StartNode& start,
                           const checkpoint::Incarnation& incarnation) {
    const bool is_chief = start.node.role == launcher::Role::kWorker && start.rank == 0;
    if (is_chief && !worker.words.empty())
      echo.Follow(launcher::ProcessLauncher::LogPath(dir_->logs(), start.node));
    return CommandFor(start, incarnation, options.storage.has_value(), worker);
  };
  master::JobObserver observer = WithOwnObservers(outlets.observer);
  observer.on_progress = [&echo, then = observer.on_progress](const master::Progress& progress) {
    echo.ShowMore();
    then(progress);
  };
  master::JobResult result = master::RunJob(
      options, {.launcher = **launcher,
                .command = command,
                .interruption = interruption_.token(),
                .preemption = interruption_.preemption(),
                .observer = observer,
                .scores = outlets.scores,
                .take_requests = std::bind_front(&JobSite::TakeRequests, site_.get())});
  echo.ShowRest();
  site_->Ended(result.outcome);
  NameNewDirectory();
  if (result.outcome.status.ok()) return std::move(result.outcome);

  // Some damage shows only when a shard reads the file, and then all that is seen is a node's exit.
  if (origin != nullptr && result.outcome.failed_while_loading) {
    if (absl::Status damage = master::FindDamage(*origin); !damage.ok()) {
      result = {{.status = std::move(damage)}};
    }
  }
  ReportFailure(result);
  return std::nullopt;
}

master::JobObserver LocalJob::WithOwnObservers(const master::JobObserver& given) {
  monitor::NodeMetrics* const metrics = ports_.metrics();
  master::JobObserver observer = given;
  observer.on_ready = [this, then = given.on_ready](const master::JobStatus& status) {
    // By now the stored status has the rollback. Open() passes over a note that stays.
    checkpoint::RemoveRefillNote(store()).IgnoreError();
    ports_.SetReady(true);
    NameNewDirectory();
    page_->StartFrom(status.version);
    if (then) then(status);
  };
  observer.on_event = [this, metrics](const master::StatusEvent& event) {
    Log(event);
    site_->Publish(event);
    if (metrics != nullptr) metrics->Report(event);
  };
  observer.on_status = [this, metrics](const master::JobStatus& status) {
    site_->Publish(status);
    page_->Report(status);
    if (metrics != nullptr) metrics->Report(status);
  };
  observer.on_progress = [this, metrics,
                          then = given.on_progress](const master::Progress& progress) {
    page_->Report(progress);
    if (metrics != nullptr) metrics->Report(progress);
    if (then) then(progress);
  };
  observer.on_metrics = [this](const metrics::MetricsEntry& entry) { page_->Report(entry); };
  if (metrics == nullptr) return observer;
  observer.on_checkpoint = [metrics](const checkpoint::Manifest& manifest) {
    metrics->ReportCheckpoint(manifest.version, manifest.created);
  };
  observer.on_call = metrics->call_observer();
  return observer;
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
  const std::string message(interrupted ? "interrupted" : error.message());
  if (!interrupted || interruption_.preemption().stop_requested()) {
    return console_.Fail(ExitCode::kFailed, message);
  }
  return console_.Interrupted(
      message, InterruptedJson(master::ConditionType::kSuspended, message, std::nullopt));
}

ExitCode LocalJob::Succeed(const std::string& result) {
  console_.Say("");
  return console_.PrintResult(result) ? ExitCode::kDone : ExitCode::kFailed;
}

absl::Status LocalJob::Export(Version version, const std::string& file) {
  if (file.empty()) return absl::OkStatus();
  const absl::StatusOr<checkpoint::ExportResult> exported =
      checkpoint::ExportCheckpoint(store(), version, {.output = file}, ShowBytes("Exporting"));
  return WithContext(exported.status(), "training has finished, but the export failed");
}

launcher::NodeCommand LocalJob::CommandFor(const master::action::StartNode& start,
                                           const checkpoint::Incarnation& incarnation, bool saves,
                                           const WorkerProgram& worker) const {
  launcher::NodeCommand command;
  if (start.node.role == launcher::Role::kShard) {
    command = ShardCommand(start, incarnation, saves);
  } else if (worker.words.empty()) {
    command.arguments = NodeArguments(WorkerFlags{start.node.id, incarnation.address,
                                                  site_->EndpointsOf(start.node, start.rank)});
  } else {
    command = {worker.words.front(),
               {worker.words.begin() + 1, worker.words.end()},
               {{kAddressVariable, incarnation.address},
                {kWorkerIdVariable, absl::StrCat(start.node.id)},
                {kRankVariable, absl::StrCat(start.rank)},
                {kWorkerCountVariable, absl::StrCat(start.workers)},
                {kSeedVariable, absl::StrCat(incarnation.settings.seed)},
                {"PYTHONUNBUFFERED", "1"}}};
    command.environment.insert(worker.environment.begin(), worker.environment.end());
    // So that a set of strings has one order on every worker.
    if (uint32_t own = 0; !absl::SimpleAtoi(base::EnvironmentVariable("PYTHONHASHSEED"), &own)) {
      command.environment["PYTHONHASHSEED"] = "0";
    }
  }
  command.environment.merge(credential_files_.ToEnvironment());
  return command;
}

launcher::NodeCommand LocalJob::ShardCommand(const master::action::StartNode& start,
                                             const checkpoint::Incarnation& incarnation,
                                             bool saves) const {
  ps::ShardServerOptions options = {.shard = start.node.id,
                                    .settings = incarnation.settings,
                                    .master_address = incarnation.address,
                                    .restore = incarnation.origin,
                                    .incarnation = incarnation.id,
                                    .launch = start.launch,
                                    .memory_budget = flags_.memory_budget};
  if (options.restore && options.restore->job_dir.empty()) options.restore->job_dir = dir_->path();
  if (saves) {
    options.job_dir = dir_->path();
    options.durability = incarnation.durability;
    options.new_log = incarnation.state == checkpoint::Incarnation::State::kNew;
    options.log_limit = log_limit_;
    options.checkpoint_dir = flags_.checkpoint_dir;
  }
  // Pods outlive their master, but not for ever: Kubernetes may have given up on it.
  const int64_t orphan_seconds =
      flags_.in_pod ? absl::ToInt64Seconds(kLongestJobBackOff + flags_.restarts.pending_timeout)
                    : 0;
  return {.arguments = NodeArguments(ShardFlags{options, site_->EndpointsOf(start.node, 0),
                                                orphan_seconds, flags_.in_pod})};
}

void LocalJob::NameNewDirectory() {
  if (dir_->is_new() && dir_->holds_job()) console_.NameJobDir(dir_->path());
}

void LocalJob::Log(const master::StatusEvent& event) {
  // The status has the events too, so a log that cannot be written loses nothing.
  std::ofstream(launcher::ProcessLauncher::LogPath(dir_->logs(), {launcher::Role::kMaster, 0}),
                std::ios::app)
      << absl::StrFormat("[%s] [%s] %s: %s\n",
                         absl::FormatTime("%F %H:%M:%E3S", event.time, absl::LocalTimeZone()),
                         event.warning ? "warning" : "info", event.reason, event.message);
  if (event.warning) console_.Say("warning: " + event.message);
  if (event.reason == "ShardRecovered") console_.Say(event.message);
}

void LocalJob::ReportFailure(const master::JobResult& result) {
  const master::JobOutcome& outcome = result.outcome;
  const std::string error(outcome.status.message());
  const master::ConditionType state = result.past.status.state();
  if (outcome.kind == master::JobOutcome::Kind::kInterrupted &&
      state != master::ConditionType::kFailed) {
    const auto saved = outcome.settled ? std::optional(outcome.version) : std::nullopt;
    console_.Interrupted(error, InterruptedJson(state, error, saved));
    return;
  }
  if (dir_->is_new() && dir_->holds_job())
    console_.Say("The job is kept in " + dir_->path().string());
  // Of a model that diverged, the message says all that there is to say.
  if (!outcome.culprit || absl::IsOutOfRange(outcome.status)) {
    console_.Fail(ExitCode::kFailed, error);
    return;
  }
  dir_->KeepLogs();
  const std::string log = site_->LogOf(*outcome.culprit);
  console_.Fail(ExitCode::kFailed, error, log);
  console_.Say(result.log_tail.empty()
                   ? absl::StrCat(log, " is empty.")
                   : absl::StrCat("The end of ", log, ":\n  ",
                                  absl::StrReplaceAll(result.log_tail, {{"\n", "\n  "}})));
}

}  // namespace tensorkeep::cli
