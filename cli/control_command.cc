#include "cli/control_command.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <utility>

#include "cli/control_flags.h"
#include "cli/control_logs.h"
#include "cli/status_text.h"
#include "cli/status_view.h"
#include "master/status_file.h"
#include "proto/control.pb.h"
#include "proto/methods.h"
#include "rpc/retry.h"

namespace tensorkeep {
namespace {

constexpr absl::Duration kControlPoll = absl::Milliseconds(50);
// For any one call. A master takes a request on at once, so a slower one is frozen.
constexpr absl::Duration kMasterAnswerTime = absl::Seconds(60);

// Its methods give CANCELLED once the console has said that stdout takes no more.
class JobControl {
 public:
  explicit JobControl(const ControlFlags& flags)
      : flags_(flags), console_(flags.json), store_(flags.job_dir) {}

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
    TK_RETURN_IF_ERROR(CheckJobDir());
    switch (flags_.verb) {
      case kStatus:
        return Status();
      case kLogs:
        return PrintLogs(store_, flags_, console_);
      case kStop:
        return Stop();
      case kScale:
        return Scale();
      case kRestart:
        return Restart();
    }
    return absl::InternalError("unknown command");
  }

  absl::Status CheckJobDir() const {
    const absl::StatusOr<FileInfo> info = store_.fs().Stat(store_.job_dir());
    if (info.ok() ? info->is_directory : !absl::IsNotFound(info.status())) return info.status();
    return absl::NotFoundError(flags_.job_dir +
                               " is not a directory; give the --job-dir that the job was run with");
  }

  absl::Status Status() {
    TK_ASSIGN_OR_RETURN(JobView view, ViewJob(store_));
    TK_RETURN_IF_ERROR(Print(EncodeStatus(view.status), DescribeStatus(view.status)));
    while (flags_.follow && view.has_master && !view.status.final()) {
      absl::SleepFor(flags_.json ? kControlPoll : absl::Milliseconds(500));  // Slow enough to read.
      const JobStatus before = std::move(view.status);
      TK_ASSIGN_OR_RETURN(view, ViewJob(store_));
      const std::string json = EncodeStatus(view.status);
      if (json == EncodeStatus(before)) continue;
      TK_RETURN_IF_ERROR(Print(json, DescribeStatusChange(before, view.status, absl::Now())));
    }
    return absl::OkStatus();
  }

  absl::Status Stop() {
    absl::StatusOr<JobView> view = ViewJob(store_);
    TK_ASSIGN_OR_RETURN(const bool locked, store_.IsJobLocked());
    if (view.ok() ? !view->has_master : !locked) {
      console_.Say("No job is running in " + flags_.job_dir);
      if (!view.ok()) return Print(R"({"state":null})", "");
      return Print(EncodeStatus(view->status), DescribeState(view->status));
    }
    TK_ASSIGN_OR_RETURN(const Delivery delivery, Deliver(methods::kStop, v1::Empty()));
    TK_ASSIGN_OR_RETURN(const JobStatus end, AwaitDeparture(delivery.view));
    TK_RETURN_IF_ERROR(Print(EncodeStatus(end), DescribeState(end)));
    const bool stopped = end.state() == ConditionType::kSucceeded ||
                         (end.final() && end.conditions.back().reason == "Stopped");
    if (stopped || !delivery.taken) return absl::OkStatus();
    return absl::AbortedError("the job ended in another way before it could stop");
  }

  absl::StatusOr<JobStatus> AwaitDeparture(JobView view) const {
    const std::optional<int> master = view.master_pid();
    int64_t polls = 0;
    // A script that keeps the job up may start another master at once.
    while (view.has_master && (!view.master_pid() || view.master_pid() == master)) {
      if (absl::Now() >= deadline_) {
        return absl::DeadlineExceededError(
            "the job is still stopping; follow it with `tensorkeep status --watch`");
      }
      // A master forgets the request if its job rolls back, and asking again does no harm.
      if (++polls % 20 == 0 && view.master_pid()) {
        Call(view.status.address, methods::kStop, v1::Empty()).IgnoreError();
      }
      absl::SleepFor(kControlPoll);
      TK_ASSIGN_OR_RETURN(view, ViewJob(store_));
    }
    return std::move(view.status);
  }

  absl::Status Scale() {
    v1::ScaleRequest request;
    request.set_workers(flags_.workers);
    TK_RETURN_IF_ERROR(Demand(methods::kScale, request));
    return Print(absl::StrFormat(R"({"workers":%d})", flags_.workers),
                 absl::StrCat("Scaling to ", flags_.workers,
                              flags_.workers == 1 ? " worker." : " workers."));
  }

  absl::Status Restart() {
    const NodeId node = {flags_.role.value_or(Role::kShard), flags_.id.value_or(0)};
    v1::RestartRequest request;
    request.set_role(RoleName(node.role));
    request.set_id(node.id);
    TK_RETURN_IF_ERROR(Demand(methods::kRestart, request));
    return Print(absl::StrFormat(R"({"role":"%s","id":%d,"name":"%s"})", request.role(), node.id,
                                 NodeName(node)),
                 absl::StrCat("Restarting ", NodeName(node), "."));
  }

  template <class Request>
  absl::Status Demand(const char* method, const Request& request) const {
    TK_ASSIGN_OR_RETURN(const Delivery delivery, Deliver(method, request));
    if (delivery.taken) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(
        "no job is running in ", flags_.job_dir, "; its state is ",
        ConditionName(delivery.view.status.state()), ", and its own command resumes it"));
  }

  struct Delivery {
    JobView view;  // From just before.
    bool taken;    // Or else the job is no longer running.
  };

  // The address is looked up for each attempt: without the lock, it may be another job's.
  template <class Request>
  absl::StatusOr<Delivery> Deliver(const char* method, const Request& request) const {
    for (rpc::Backoff backoff(deadline_, {});;) {
      TK_ASSIGN_OR_RETURN(JobView view, ViewJob(store_));
      if (!view.has_master || view.status.final()) return Delivery{std::move(view), false};
      absl::Status status = Call(view.status.address, method, request);
      if (status.ok()) return Delivery{std::move(view), true};
      if (rpc::IsTransient(status) && backoff.Pause()) continue;
      if (!rpc::IsTransient(status) && !absl::IsDeadlineExceeded(status)) return status;
      const std::optional<int> pid = view.master_pid();
      return absl::UnavailableError(absl::StrFormat(
          "the master%s does not answer (%s); try again, or see `tensorkeep logs master`",
          pid ? absl::StrCat(", pid ", *pid, ",") : "", status.message()));
    }
  }

  template <class Request>
  absl::Status Call(const std::string& address, const char* method, const Request& request) const {
    if (address.empty()) return absl::UnavailableError("it is still starting");
    return rpc::CallUnary<v1::Empty>(std::make_shared<rpc::Channel>(address), method, request,
                                     std::min(deadline_, absl::Now() + kMasterAnswerTime))
        .status();
  }

  absl::Status Print(const std::string& json, const std::string& text) {
    const std::string& result = flags_.json ? json : text;
    return result.empty() || console_.PrintResult(result) ? absl::OkStatus()
                                                          : absl::CancelledError();
  }

  const ControlFlags& flags_;
  Console console_;
  const CheckpointStore store_;
  const absl::Time deadline_ = absl::Now() + flags_.timeout;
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

}  // namespace tensorkeep
