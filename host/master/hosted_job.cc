#include "host/master/hosted_job.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <system_error>

#include "checkpoint/tools/export.h"
#include "core/errors.h"
#include "host/directory/output_guard.h"
#include "host/master/log_echo.h"
#include "host/master/node_commands.h"
#include "launcher/process_launcher.h"
#include "master/feed/data_folder.h"
#include "master/runtime/status_file.h"
#include "ps/memory/process_memory.h"
#include "rpc/auth/credentials.h"
#include "s3/location.h"
#include "spill/folder.h"

namespace tensorkeep::host {
namespace {

// Nobody can resume from a temporary directory, so a job there saves only what it needs itself.
master::CheckpointPolicy CheckpointPolicyOf(const job::Description& job, bool resumable) {
  const bool built_in = job.kind == job::Kind::kTrain && !job.runs_script();
  return {.every = built_in && !resumable ? 0 : job.storage.checkpoint_every,
          .period = absl::Seconds(resumable ? job.storage.checkpoint_seconds : 0),
          // The checkpoint at a script's end is what makes its last version final.
          .at_end = resumable || job.runs_script() || !job.output.empty(),
          .eval_every = job.data.eval_every,
          .resumable = resumable};
}

}  // namespace

ExitCode HostedJob::Host(job::Description description, Console& console,
                         absl::FunctionRef<ExitCode(HostedJob&)> command) {
  HostedJob hosted(std::move(description), console);
  absl::StatusOr<std::unique_ptr<Platform>> platform =
      hosted.job_.nodes.in_pods ? OpenPodPlatform(console, hosted.interruption_)
                                : MakeProcessPlatform(hosted.job_);
  if (!platform.ok()) {
    const ExitCode code = hosted.Fail(platform.status());
    return absl::IsUnavailable(platform.status())
               ? static_cast<ExitCode>(launcher::kTemporaryFailureCode)
               : code;
  }
  hosted.platform_ = *std::move(platform);
  if (const std::optional<ExitCode> code = hosted.platform_->EarlierExitCode()) return *code;
  const ExitCode code = command(hosted);
  if (hosted.monitoring_) hosted.monitoring_->ShowTheEnd();
  return hosted.platform_->Leave(code);
}

absl::Status HostedJob::Open() {
  TK_RETURN_IF_ERROR(GuardOutputs(job_));
  if (job_.data.follow) TK_RETURN_IF_ERROR(master::DataFolder(job_.data.training).Check());
  if (spills_here()) TK_RETURN_IF_ERROR(spill::Folder::Make(job_.nodes.spill_dir).status());
  TK_ASSIGN_OR_RETURN(dir_, JobDirectory::Open(job_));
  job_.access.endpoints = platform_->EndpointsOf(platform_->Master().node, 0);
  TK_RETURN_IF_ERROR(LoadCredentials());
  monitoring_.emplace(dir_->is_new() ? dir_->path().string() : job_.storage.job_dir, *dir_,
                      console_);
  TK_RETURN_IF_ERROR(monitoring_->Listen(job_.access.endpoints, credentials_));
  if (!job_.saves()) return absl::OkStatus();
  const std::string earlier = platform_->EarlierStatus();
  if (job_.storage.unshared && !earlier.empty()) {
    TK_RETURN_IF_ERROR(
        base::WriteFileAtomically(dir_->store().fs(), master::StatusPath(dir_->store()), earlier));
  }
  TK_ASSIGN_OR_RETURN(LockedDirectory locked, LockedDirectory::Open(dir_->store(), job_.storage,
                                                                    !earlier.empty(), console_));
  locked_.emplace(std::move(locked));
  if (job_.output.empty()) return absl::OkStatus();
  return checkpoint::CheckExportOutput(dir_->store().fs(), job_.output);
}

// Makes a token if other machines can reach the job and the user has given none.
absl::Status HostedJob::LoadCredentials() {
  rpc::CredentialFiles& files = job_.access.credentials;
  if (files.token.empty() && !job_.access.insecure &&
      !rpc::IsLoopback(job_.access.endpoints.host)) {
    files.token = dir_->path() / kTokenFile;
    TK_RETURN_IF_ERROR(rpc::EnsureTokenFile(files.token));
    console_.Say("Clients need the token in " + files.token);
  }
  // A script may change its working directory.
  for (std::string* path : {&files.token, &files.tls_cert, &files.tls_key, &files.tls_ca}) {
    std::error_code ignored;
    if (!path->empty()) *path = std::filesystem::absolute(*path, ignored);
  }
  TK_ASSIGN_OR_RETURN(credentials_, LoadForServers(files));
  return absl::OkStatus();
}

absl::StatusOr<master::JobOptions> HostedJob::PlanSaving(
    checkpoint::Incarnation wanted, const std::optional<master::StoredJob>& newest) {
  job::Storage& storage = job_.storage;
  if (newest && !storage.keep) storage.keep = newest->manifest.keep;
  if (newest) monitoring_->ReportCheckpoint(newest->manifest);
  if (storage.durability == Durability::kNone) platform_->SaveOnSigterm();
  wanted.durability = storage.durability;
  wanted.keep = storage.kept();
  master::JobOptions options;
  TK_ASSIGN_OR_RETURN(options.resume, locked_->PlanResume(wanted, newest, interruption()));
  options.storage = {locked_->store(), CheckpointPolicyOf(job_, /*resumable=*/!dir_->temporary()),
                     locked_->mirror()};
  return options;
}

std::optional<master::JobOutcome> HostedJob::Run(const JobPlan& plan,
                                                 master::JobObserver observer) {
  const absl::StatusOr<launcher::Launcher*> launcher = platform_->OpenLauncher(dir_->logs());
  if (!launcher.ok()) {
    Fail(launcher.status());
    return std::nullopt;
  }
  const master::JobOptions options = WithPlatform(plan.options);
  if (!options.page.empty()) {
    console_.Say("Status page: " + DescribePage(options.page, job_.nodes.in_pods));
  }
  LogEcho echo(console_);  // Shows the output of a script's rank 0.
  Prepend(observer.on_progress, [&echo](const master::Progress&) { echo.ShowMore(); });
  const NodeCommands commands = {job_, dir_->path(), plan.script_environment};
  const auto command = [&](const master::action::StartNode& start,
                           const checkpoint::Incarnation& incarnation) {
    if (job_.runs_script() && start.node.role == launcher::Role::kWorker && start.rank == 0) {
      echo.Follow(launcher::ProcessLauncher::LogPath(dir_->logs(), start.node));
    }
    return commands.For(start, incarnation, platform_->EndpointsOf(start.node, start.rank));
  };
  master::JobResult result = master::RunJob(
      options, {.launcher = **launcher,
                .command = command,
                .interruption = interruption_.token(),
                .preemption = interruption_.preemption(),
                .observer = Observe(std::move(observer)),
                .scores = plan.scores.get(),
                .take_requests = std::bind_front(&Platform::TakeRequests, platform_.get())});
  echo.ShowRest();
  if (spills_here()) spill::RemoveAbandonedFolders(job_.nodes.spill_dir);
  platform_->Ended(result.outcome);
  NameNewDirectory();
  if (result.outcome.status.ok()) return std::move(result.outcome);

  // Some damage shows only when a shard reads the file, and then all that is seen is a node's exit.
  if (plan.origin && result.outcome.failed_while_loading) {
    if (absl::Status damage = master::FindDamage(*plan.origin); !damage.ok()) {
      result = {{.status = std::move(damage)}};
    }
  }
  ReportFailure(result);
  return std::nullopt;
}

master::JobOptions HostedJob::WithPlatform(master::JobOptions options) const {
  options.description = job_;
  options.description.nodes.workers = platform_->ScaledWorkers().value_or(job_.nodes.workers);
  options.master = platform_->Master();
  options.credentials = credentials_;
  if (!job_.nodes.in_pods) options.machine_memory = ps::MemoryLimit();
  options.logs_go_with_pods = job_.storage.unshared && !platform_->HasShardVolumes();
  options.page = monitoring_->page_url();
  if (dir_->is_new()) options.resuming_command += " with --job-dir " + dir_->path().string();
  return options;
}

master::JobObserver HostedJob::Observe(master::JobObserver observer) {
  const auto publish = [this](const auto& report) { platform_->Publish(report); };
  observer = monitoring_->Watch(std::move(observer));
  Prepend(observer.on_event, publish);
  Prepend(observer.on_status, publish);
  Prepend(observer.on_ready, [this](const master::JobStatus&) {
    if (locked_) locked_->ForgetRestore();
    NameNewDirectory();
  });
  return observer;
}

ExitCode HostedJob::Refuse(const absl::Status& error) {
  if (absl::IsCancelled(error) || s3::IsOutage(error)) return Fail(error);
  std::string message(error.message());
  if (locked_ && locked_->restored_from()) {
    absl::StrAppendFormat(
        &message,
        "\nThe checkpoints in %s came from --checkpoint-dir %s. If this is meant to be a new job, "
        "give both a new --checkpoint-dir and a new --job-dir.",
        job_.storage.job_dir, *locked_->restored_from());
  }
  return console_.Fail(ExitCode::kBadInput, message);
}

ExitCode HostedJob::Fail(const absl::Status& error) {
  if (platform_ && s3::IsOutage(error)) platform_->NoteOutage();
  const bool interrupted = absl::IsCancelled(error) && interruption_.token().stop_requested();
  const std::string message(interrupted ? "interrupted" : error.message());
  if (!interrupted || interruption_.preemption().stop_requested()) {
    return console_.Fail(ExitCode::kFailed, message);
  }
  return console_.Interrupted(master::ConditionType::kSuspended, message, std::nullopt);
}

void HostedJob::NameNewDirectory() {
  if (dir_->is_new() && dir_->holds_job()) console_.NameJobDir(dir_->path());
}

void HostedJob::ReportFailure(const master::JobResult& result) {
  const master::JobOutcome& outcome = result.outcome;
  const std::string error(outcome.status.message());
  if (s3::IsOutage(outcome.status)) platform_->NoteOutage();
  const master::ConditionType state = result.past.status.state();
  if (outcome.kind == master::JobOutcome::Kind::kInterrupted &&
      state != master::ConditionType::kFailed) {
    const auto saved = outcome.all_saved ? std::optional(outcome.version) : std::nullopt;
    console_.Interrupted(state, error, saved);
    return;
  }
  if (dir_->is_new() && dir_->holds_job()) {
    console_.Say("The job is kept in " + dir_->path().string());
  }
  // Of a model that diverged, the message says all that there is to say.
  if (!outcome.culprit || IsDiverged(outcome.status)) {
    console_.Fail(ExitCode::kFailed, error);
    return;
  }
  dir_->KeepLogs();
  const std::string log = platform_->LogOf(*outcome.culprit);
  console_.Fail(ExitCode::kFailed, error, log);
  console_.Say(result.log_tail.empty()
                   ? absl::StrCat(log, " is empty.")
                   : absl::StrCat("The end of ", log, ":\n  ",
                                  absl::StrReplaceAll(result.log_tail, {{"\n", "\n  "}})));
}

}  // namespace tensorkeep::host
