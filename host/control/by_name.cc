#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <future>
#include <map>
#include <utility>

#include "base/mutex.h"
#include "host/control/controlled_job.h"
#include "host/control/submitted_job.h"
#include "host/platform/pod_messages.h"
#include "kubernetes/job/config_map.h"
#include "kubernetes/job/manifests.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/pod_logs.h"
#include "kubernetes/job/pod_state.h"
#include "kubernetes/json.h"

namespace tensorkeep::host {
namespace {

namespace k8s = kubernetes;

constexpr absl::Duration kApiPoll = absl::Milliseconds(500);
// Each log that is followed takes a thread and a connection.
constexpr size_t kMostLogsFollowed = 64;

struct StartedPod {
  launcher::NodeId node;
  std::string created;
  std::string name;

  auto operator<=>(const StartedPod&) const = default;
};

class JobOnKubernetes final : public ControlledJob {
 public:
  JobOnKubernetes(std::unique_ptr<k8s::Api> api, std::string name, absl::Duration timeout,
                  Console& console)
      : console_(console),
        api_(std::move(api)),
        job_(*api_, std::move(name)),
        deadline_(absl::Now() + timeout) {}

  absl::Duration poll() const override { return kApiPoll; }

  absl::StatusOr<JobView> View() override {
    TK_ASSIGN_OR_RETURN(SubmittedJobView view, job_.View());
    return JobView{std::move(view.status), /*has_master=*/!view.exit_code};
  }

  absl::Status ReadLogs(const LogQuery& query, const LogSink& sink) override {
    if (query.follow) return FollowLogs(query, sink);
    TK_RETURN_IF_ERROR(job_.View().status());
    TK_ASSIGN_OR_RETURN(const std::vector<StartedPod> pods, WantedPods(query));
    if (pods.empty()) return NoSuchPod();
    for (const StartedPod& pod : pods) {
      const auto print = [&](std::string_view line) {
        return sink(pod.node, std::string(line), pods.front().node != pods.back().node);
      };
      const absl::Status read = api_->ReadLog(pod.name, {k8s::kContainer, query.tail}, print, {});
      // It may have gone by now, or have ended before its container started.
      if (!absl::IsNotFound(read) && !absl::IsInvalidArgument(read)) TK_RETURN_IF_ERROR(read);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Stopped> Stop() override {
    absl::StatusOr<SubmittedJobView> view = job_.View();
    if (absl::IsNotFound(view.status())) {
      console_.Say(
          absl::StrCat("There is no job ", job_.name(), " in the namespace ", api_->name_space()));
      TK_RETURN_IF_ERROR(job_.Clear("", deadline_));
      return Stopped();
    }
    TK_RETURN_IF_ERROR(view.status());
    const bool was_running = !view->exit_code;
    bool said_why = false;
    // A master that waits to be placed could take any time, and the logs have every update.
    while (!view->exit_code &&
           (view->has_config_map ? view->master.obstacle.empty() : !view->master.pending)) {
      if (absl::Now() >= deadline_) {
        return absl::DeadlineExceededError(
            absl::StrCat("the job is still stopping; follow it with `tensorkeep status --watch ",
                         job_.Flags(), "`"));
      }
      if (view->has_config_map && !view->stopping) {
        TK_RETURN_IF_ERROR(
            api_->Patch(k8s::Kind::kConfigMap, job_.name(), {{"data", {{k8s::kStopKey, "true"}}}})
                .status());
      }
      if ((view->master.pending || view->master_exit) && !std::exchange(said_why, true)) {
        console_.Say(
            "Waiting for the job's next master, which takes its checkpoint. `kubectl delete job` "
            "does not wait, and the logs have every update.");
      }
      absl::SleepFor(kApiPoll);
      TK_ASSIGN_OR_RETURN(*view, job_.View());
    }
    TK_RETURN_IF_ERROR(job_.Clear(view->uid, deadline_));
    TK_RETURN_IF_ERROR(AwaitClaims());
    master::JobStatus& status = view->status;
    status.Set(master::ConditionType::kSuspended, "Stopped",
               "the job was deleted while no master ran", absl::Now());
    status.NoteMasterGone(absl::Now());
    return Stopped{std::move(status), was_running};
  }

  absl::Status Request(const master::ControlRequest& request) override {
    TK_ASSIGN_OR_RETURN(SubmittedJobView view, job_.View());
    while (!view.exit_code && !view.has_config_map && absl::Now() < deadline_) {
      absl::SleepFor(kApiPoll);
      TK_ASSIGN_OR_RETURN(view, job_.View());
    }
    if (view.exit_code || !view.has_config_map) {
      return absl::FailedPreconditionError(
          absl::StrCat("the job ", job_.name(), " is not running; its state is ",
                       master::ConditionName(view.status.state())));
    }
    return k8s::AskMaster(*api_, job_.name(), EncodeControlRequest(request), deadline_);
  }

 private:
  // The started pods that the query names, by node and then oldest first.
  absl::StatusOr<std::vector<StartedPod>> WantedPods(const LogQuery& query) const {
    TK_ASSIGN_OR_RETURN(const auto objects, api_->List(k8s::Kind::kPod, k8s::PartsOf(job_.name())));
    std::vector<StartedPod> pods;
    for (const k8s::Json& pod : objects) {
      const std::optional<launcher::EarlierNode> who = k8s::IdentifyPod(pod);
      if (!who && k8s::TextAt(pod, {"metadata", "labels", k8s::kRoleLabel}) !=
                      launcher::RoleName(launcher::Role::kMaster))
        continue;
      const launcher::NodeId node = who ? who->node : launcher::NodeId{launcher::Role::kMaster, 0};
      if (!query.Matches(node) || k8s::ReadPod(node, pod).info.pending) continue;
      pods.push_back({node, k8s::TextAt(pod, {"metadata", "creationTimestamp"}), k8s::NameOf(pod)});
    }
    std::ranges::sort(pods);
    return pods;
  }

  absl::Status NoSuchPod() const {
    return absl::NotFoundError(
        absl::StrCat("no such pod of the job has started, or it has been deleted with its log; see "
                     "`tensorkeep status ",
                     job_.Flags(), "`"));
  }

  absl::Status FollowLogs(const LogQuery& query, const LogSink& sink) {
    base::Mutex printing;  // Serializes the calls of `sink`.
    std::stop_source leaving;
    std::map<std::string, std::future<absl::Status>> readers;  // By pod. Invalid once it has ended.
    const absl::Cleanup end_readers = [&] { leaving.request_stop(); };
    TK_RETURN_IF_ERROR(job_.View().status());
    for (bool first = true, last = false; !last; first = false) {
      if (!first) absl::SleepFor(kApiPoll);
      const absl::StatusOr<SubmittedJobView> view = job_.View();
      if (!absl::IsNotFound(view.status())) TK_RETURN_IF_ERROR(view.status());
      last = !view.ok() || view->exit_code;
      TK_ASSIGN_OR_RETURN(const std::vector<StartedPod> pods, WantedPods(query));
      size_t running =
          std::ranges::count_if(readers, [](const auto& entry) { return entry.second.valid(); });
      for (const StartedPod& pod : pods) {
        if (readers.contains(pod.name)) continue;
        if (++running > kMostLogsFollowed) {
          return absl::InvalidArgumentError(absl::StrCat("--follow takes up to ", kMostLogsFollowed,
                                                         " pods; name a role and an id"));
        }
        readers[pod.name] =
            std::async(std::launch::async, [&, pod, tail = first ? query.tail : std::nullopt] {
              const auto print = [&](std::string_view line) {
                const base::MutexLock lock(printing);
                return sink(pod.node, std::string(line), /*several=*/true);
              };
              return k8s::FollowLog(*api_, pod.name, tail, print, leaving.get_token());
            });
      }
      const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(last ? 10 : 0);
      for (auto& [name, reader] : readers) {
        if (reader.valid() && reader.wait_until(give_up) == std::future_status::ready) {
          TK_RETURN_IF_ERROR(reader.get());
        }
      }
    }
    return readers.empty() ? NoSuchPod() : absl::OkStatus();
  }

  // The master has deleted the shards' volumes, unless they may hold updates that no checkpoint
  // has.
  absl::Status AwaitClaims() const {
    while (true) {
      TK_ASSIGN_OR_RETURN(const auto claims,
                          api_->List(k8s::Kind::kClaim, k8s::PartsOf(job_.name())));
      if (claims.empty()) return absl::OkStatus();
      if (std::ranges::none_of(claims, k8s::IsBeingDeleted) || absl::Now() >= deadline_) break;
      absl::SleepFor(kApiPoll);
    }
    console_.Say(absl::StrCat(
        "The shards' volumes are kept, as they may hold updates that no checkpoint has. The job's "
        "command resumes from them. To drop them: kubectl delete pvc --namespace ",
        api_->name_space(), " -l ", k8s::PartsOf(job_.name()).labels));
    return absl::OkStatus();
  }

  Console& console_;
  const std::unique_ptr<k8s::Api> api_;
  const SubmittedJob job_;
  const absl::Time deadline_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ControlledJob>> OpenByName(const JobLocator& locator,
                                                          absl::Duration timeout,
                                                          Console& console) {
  absl::StatusOr<std::unique_ptr<k8s::Api>> api = k8s::Api::Connect(locator.cluster);
  if (!api.ok()) return absl::InvalidArgumentError(api.status().message());
  return std::make_unique<JobOnKubernetes>(*std::move(api), locator.name, timeout, console);
}

}  // namespace tensorkeep::host
