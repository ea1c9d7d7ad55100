#include "host/control/follow.h"

#include <absl/time/clock.h>

#include <atomic>
#include <future>
#include <thread>
#include <tuple>
#include <utility>

#include "base/mutex.h"
#include "host/platform/pod_messages.h"
#include "kubernetes/job/config_map.h"
#include "kubernetes/job/pod_logs.h"
#include "kubernetes/json.h"

namespace tensorkeep::host {
namespace {

namespace k8s = kubernetes;

constexpr absl::Duration kFollowPoll = absl::Seconds(1);
// For the rest of a log to arrive, once its master has ended.
constexpr absl::Duration kLogTimeout = absl::Seconds(10);

// Polls a job, while one thread copies its master's log and another watches its ConfigMap.
class PodFollower {
 public:
  PodFollower(const SubmittedJob& job, const std::string& uid, absl::Duration pending_timeout,
              Console& console)
      : job_(job),
        uid_(uid),
        pending_timeout_(pending_timeout),
        console_(console),
        watcher_([this](const std::stop_token& stop) { WatchConfigMap(stop); }) {}

  ~PodFollower() { log_stop_.request_stop(); }

  ExitCode Run() {
    while (true) {
      const absl::StatusOr<SubmittedJobView> view = job_.View();
      if (absl::IsNotFound(view.status()) || (view.ok() && view->uid != uid_)) return EndDeleted();
      if (view.ok()) {
        if (const std::optional<ExitCode> code = Show(*view)) return *code;
      } else if (absl::IsUnavailable(view.status())) {
        Warn(std::string(view.status().message()));
      } else {
        return Fail(ExitCode::kFailed, absl::StrCat("cannot follow the job, which goes on: ",
                                                    view.status().message()));
      }
      const base::MutexLock lock(mutex_);
      changed_.Wait(mutex_, absl::Now() + kFollowPoll, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return std::exchange(just_ended_, false);
      });
    }
  }

 private:
  // What the last master has left in the job's ConfigMap.
  struct Ending {
    ExitCode code;
    std::string result;
  };

  std::optional<ExitCode> Show(const SubmittedJobView& view) {
    const launcher::NodeInfo& master = view.master;
    if (!master.pending && !master.pod.empty() && master.pod != followed_) FollowPod(master.pod);
    if (view.exit_code) {
      DrainLog();
      PrintOnce(view.result);
      if (*view.exit_code == ExitCode::kDone || !view.result.empty()) return view.exit_code;
      const std::string& cause = view.status.conditions.back().message;
      if (view.status.state() == master::ConditionType::kSuspended) {
        const base::MutexLock lock(mutex_);
        return console_.Interrupted(view.status.state(), cause, std::nullopt);
      }
      if (!has_said_error_) return Fail(*view.exit_code, cause);
      const base::MutexLock lock(mutex_);
      console_.PrintFailure(cause, "");
      return view.exit_code;
    }
    PrintOnce(view.result);  // `cluster` has one while it runs.
    if (view.master_exit && view.master_exit->retryable()) {
      DrainLog();
      Warn(absl::StrCat(launcher::ToString(*view.master_exit), " (pod ", master.pod,
                        "); its Job decides on another"));
    } else if (!master.obstacle.empty()) {
      Warn("master-0 waits: " + master.obstacle);
    }
    if (!followed_.empty() || !(master.hopeless || absl::Now() - submitted_ >= pending_timeout_)) {
      return std::nullopt;
    }
    // Left alone, it might start when nobody expects it any more.
    const absl::Status deleted = job_.Clear(uid_, absl::Now() + absl::Minutes(1));
    return Fail(
        ExitCode::kFailed,
        absl::StrCat(master.hopeless
                         ? "master-0 cannot start"
                         : "master-0 has not started in " + absl::FormatDuration(pending_timeout_) +
                               " (see --pending-timeout)",
                     master.obstacle.empty() ? "" : ": ", master.obstacle,
                     deleted.ok() ? "" : absl::StrCat("\nThe job is left: ", deleted.message())));
  }

  // `stop` deletes a job as soon as it has ended, so only the watch may have seen how it did.
  ExitCode EndDeleted() {
    DrainLog();
    const std::optional<Ending> ending = AwaitEnding();
    if (!ending) {
      return Fail(ExitCode::kFailed, absl::StrCat("the job ", job_.name(), " has been deleted"));
    }
    PrintOnce(ending->result);
    return ending->code;
  }

  std::optional<Ending> AwaitEnding() {
    const base::MutexLock lock(mutex_);
    changed_.Wait(mutex_, absl::Now() + kFollowPoll,
                  [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return ending_.has_value(); });
    return ending_;
  }

  void WatchConfigMap(const std::stop_token& stop) {
    const auto see = [this](const k8s::Json& config_map) {
      const std::optional<int> code = k8s::ExitCodeOn(config_map);
      if (!code || k8s::OwnerUid(config_map) != uid_) return;
      const base::MutexLock lock(mutex_);
      ending_ = {static_cast<ExitCode>(*code), k8s::TextAt(config_map, {"data", k8s::kResultKey})};
      just_ended_ = true;
      changed_.NotifyAll();
    };
    // Polling finds all else, and reports what is wrong.
    job_.api()
        .Watch(k8s::Kind::kConfigMap, {.fields = "metadata.name=" + job_.name()}, {see, see}, stop)
        .IgnoreError();
  }

  void FollowPod(const std::string& pod) {
    DrainLog();
    followed_ = pod;
    has_said_error_ = false;
    log_stop_ = {};
    log_ = std::async(std::launch::async, [this, pod, stop = log_stop_.get_token()] {
      const auto show = [this](std::string_view line) {
        if (line.starts_with("error: ")) has_said_error_ = true;
        if (!line.starts_with(kResultMark)) Say(std::string(line));
        return absl::OkStatus();
      };
      return k8s::FollowLog(job_.api(), pod, std::nullopt, show, stop);
    });
  }

  void DrainLog() {
    if (!log_.valid()) return;
    log_.wait_for(absl::ToChronoSeconds(kLogTimeout));
    log_stop_.request_stop();
    const absl::Status read = log_.get();
    if (!read.ok() && !absl::IsCancelled(read))
      Warn(absl::StrCat("cannot show the master's log: ", read.message()));
  }

  void Say(const std::string& line) {
    const base::MutexLock lock(mutex_);
    console_.Say(line);
  }

  void Warn(const std::string& message) {
    if (std::exchange(last_warning_, message) != message) Say("warning: " + message);
  }

  void PrintOnce(const std::string& result) {
    if (result.empty() || std::exchange(has_printed_, true)) return;
    const base::MutexLock lock(mutex_);
    std::ignore = console_.PrintResult(result);  // It says so itself, and the job's code stands.
  }

  ExitCode Fail(ExitCode code, const std::string& error) {
    const base::MutexLock lock(mutex_);
    return console_.Fail(code, error);
  }

  const SubmittedJob& job_;
  const std::string& uid_;
  const absl::Duration pending_timeout_;
  const absl::Time submitted_ = absl::Now();
  std::string followed_;  // The master pod whose log is shown.
  std::string last_warning_;
  bool has_printed_ = false;
  std::atomic<bool> has_said_error_ = false;

  base::Mutex mutex_;
  base::CondVar changed_;
  Console& console_ ABSL_GUARDED_BY(mutex_);
  std::optional<Ending> ending_ ABSL_GUARDED_BY(mutex_);
  bool just_ended_ ABSL_GUARDED_BY(mutex_) = false;

  std::stop_source log_stop_;
  std::future<absl::Status> log_;
  std::jthread watcher_;
};

}  // namespace

ExitCode Follow(const SubmittedJob& job, const std::string& uid, absl::Duration pending_timeout,
                Console& console) {
  return PodFollower(job, uid, pending_timeout, console).Run();
}

}  // namespace tensorkeep::host
