#include "cli/commands/control.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <utility>

#include "cli/control/controlled_job.h"
#include "cli/flags/control.h"
#include "cli/output/status_text.h"
#include "master/runtime/status_file.h"

namespace tensorkeep::cli {
namespace {

// Its methods give CANCELLED once the console has said that stdout takes no more.
class JobControl {
 public:
  explicit JobControl(const ControlFlags& flags) : flags_(flags), console_(flags.json) {}

  ExitCode Run() {
    const absl::Status status = Dispatch();
    if (status.ok()) return ExitCode::kDone;
    if (absl::IsCancelled(status)) return ExitCode::kFailed;
    const bool bad_input = absl::IsInvalidArgument(status) || absl::IsNotFound(status);
    return console_.Fail(bad_input ? ExitCode::kBadInput : ExitCode::kFailed,
                         std::string(status.message()));
  }

 private:
  absl::Status Dispatch() {
    using enum ControlFlags::Verb;
    TK_ASSIGN_OR_RETURN(job_, flags_.name.empty() ? OpenByDirectory(flags_, console_)
                                                  : OpenByName(flags_, console_));
    switch (flags_.verb) {
      case kStatus:
        return Status();
      case kLogs:
        return job_->PrintLogs();
      case kStop:
        return Stop();
      case kScale:
        return Scale();
      case kRestart:
        return Restart();
    }
    return absl::InternalError("unknown command");
  }

  absl::Status Status() {
    TK_ASSIGN_OR_RETURN(JobView view, job_->View());
    TK_RETURN_IF_ERROR(Print(master::EncodeStatus(view.status), DescribeStatus(view.status)));
    while (flags_.follow && view.has_master && !view.status.final()) {
      const absl::Duration readable = absl::Milliseconds(flags_.json ? 0 : 500);
      absl::SleepFor(std::max(job_->poll(), readable));
      const master::JobStatus before = std::move(view.status);
      TK_ASSIGN_OR_RETURN(view, job_->View());
      const std::string json = master::EncodeStatus(view.status);
      if (json == master::EncodeStatus(before)) continue;
      TK_RETURN_IF_ERROR(Print(json, DescribeStatusChange(before, view.status, absl::Now())));
    }
    return absl::OkStatus();
  }

  absl::Status Stop() {
    TK_ASSIGN_OR_RETURN(const ControlledJob::Stopped stopped, job_->Stop());
    if (!stopped.status) return Print(R"({"state":null})", "");
    const master::JobStatus& end = *stopped.status;
    TK_RETURN_IF_ERROR(Print(master::EncodeStatus(end), DescribeState(end)));
    const bool as_asked = end.state() == master::ConditionType::kSucceeded ||
                          end.state() == master::ConditionType::kSuspended;
    if (as_asked || !stopped.was_running) return absl::OkStatus();
    return absl::AbortedError("the job ended in another way before it could stop");
  }

  absl::Status Scale() {
    TK_RETURN_IF_ERROR(job_->Steer(master::event::ScaleRequested{flags_.workers}));
    return Print(absl::StrFormat(R"({"workers":%d})", flags_.workers),
                 absl::StrCat("Scaling to ", flags_.workers,
                              flags_.workers == 1 ? " worker." : " workers."));
  }

  absl::Status Restart() {
    const launcher::NodeId node = {flags_.role.value_or(launcher::Role::kShard),
                                   flags_.id.value_or(0)};
    TK_RETURN_IF_ERROR(job_->Steer(master::event::RestartRequested{node}));
    return Print(absl::StrFormat(R"({"role":"%s","id":%d,"name":"%s"})",
                                 launcher::RoleName(node.role), node.id, launcher::NodeName(node)),
                 absl::StrCat("Restarting ", launcher::NodeName(node), "."));
  }

  absl::Status Print(const std::string& json, const std::string& text) {
    const std::string& result = flags_.json ? json : text;
    return result.empty() || console_.PrintResult(result) ? absl::OkStatus()
                                                          : absl::CancelledError();
  }

  const ControlFlags& flags_;
  Console console_;
  std::unique_ptr<ControlledJob> job_;
};

}  // namespace

ExitCode RunControlCommand(std::span<const std::string> words) {
  const ControlRequest request = ParseControlFlags(words);
  if (const auto* help = std::get_if<TextToPrint>(&request)) {
    return Console(/*json=*/false).PrintResult(help->text) ? ExitCode::kDone : ExitCode::kFailed;
  }
  if (const auto* error = std::get_if<UsageError>(&request)) {
    return Console(error->json).Fail(ExitCode::kBadInput, error->message);
  }
  const auto& flags = std::get<ControlFlags>(request);
  // These have nothing to clear away, so `logs | head` may end quietly.
  if (flags.verb <= ControlFlags::Verb::kLogs) std::signal(SIGPIPE, SIG_DFL);
  return JobControl(flags).Run();
}

}  // namespace tensorkeep::cli
