#include "kubernetes/job/pod_launcher.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <csignal>
#include <tuple>
#include <utility>

#include "base/system.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/objects.h"
#include "kubernetes/job/pod_state.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes {
namespace {

constexpr absl::Duration kFirstListingTimeout = absl::Minutes(2);
constexpr absl::Duration kOrderRetryPause = absl::Seconds(2);
// For a kubelet to report that a pod has ended, or for the API to take a deletion.
constexpr absl::Duration kReportTime = absl::Seconds(15);
// So that a job that is preempted all day does not fill its namespace.
constexpr size_t kMostEndedPodsKept = 16;
constexpr int64_t kPodTailLines = 20;

// An API server that is away may come back, and a quota may get room.
bool IsWorthRetrying(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsDeadlineExceeded(error) ||
         absl::IsResourceExhausted(error) || absl::IsAborted(error);
}

}  // namespace

absl::StatusOr<std::unique_ptr<PodLauncher>> PodLauncher::Create(Api& api, PodPlan plan) {
  std::unique_ptr<PodLauncher> launcher(new PodLauncher(api, std::move(plan)));
  PodLauncher& self = *launcher;
  self.watcher_ = std::jthread([&self](const std::stop_token& stop) { self.WatchPods(stop); });
  self.caller_ = std::jthread([&self](const std::stop_token& stop) { self.CarryOutOrders(stop); });
  const base::MutexLock lock(self.mutex_);
  self.changed_.Wait(self.mutex_, absl::Now() + kFirstListingTimeout,
                     [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(self.mutex_) {
                       return self.listed_ || !self.failure_.ok();
                     });
  TK_RETURN_IF_ERROR(self.failure_);
  if (!self.listed_)
    return absl::UnavailableError("the Kubernetes API does not list the job's pods");
  return launcher;
}

std::vector<launcher::EarlierNode> PodLauncher::FindEarlierNodes(uint64_t incarnation) {
  const base::MutexLock lock(mutex_);
  std::vector<launcher::EarlierNode> earlier;
  for (auto& [name, pod] : pods_) {
    const launcher::NodeId node = pod.info.node;
    const bool of_use =
        pod.exit ? !pod.exit->retryable() && node.role == launcher::Role::kWorker : !pod.leaving;
    const bool adoptable = of_use && pod.ordered == Order::kNone &&
                           pod.launch.incarnation == incarnation && Current(node) == nullptr;
    if (adoptable) {
      current_[node] = name;
      pod.awaits_adoption = pod.exit_decides = true;
    } else if (!pod.exit) {
      Give(pod, Order::kDelete);
    }
    earlier.push_back({node, pod.launch, adoptable, pod.exit.has_value()});
  }
  return earlier;
}

absl::StatusOr<launcher::NodeInfo> PodLauncher::Start(launcher::NodeId node,
                                                      const launcher::NodeCommand& command,
                                                      ExitHandler on_exit) {
  const base::MutexLock lock(mutex_);
  const auto latest = current_.contains(node) ? pods_.find(current_[node]) : pods_.end();
  if (latest != pods_.end() && latest->second.launch == command.launch &&
      std::exchange(latest->second.awaits_adoption, false)) {
    Pod& adopted = latest->second;
    if (adopted.exit) {
      on_exit(*adopted.exit);
    } else {
      adopted.on_exit = std::move(on_exit);
    }
    return adopted.info;
  }
  if (Current(node) != nullptr) {
    return absl::AlreadyExistsError(absl::StrCat(launcher::NodeName(node), " is still running"));
  }
  const std::string name =
      absl::StrFormat("%s-%s-%05x", plan_.job(), launcher::NodeName(node), base::RandomId() >> 44);
  current_[node] = name;
  const Pod& pod = pods_[name] = {.launch = command.launch,
                                  .serial = next_serial_++,
                                  .manifest = plan_.Pod(name, node, command),
                                  .exit_decides = !command.program.empty(),
                                  .info = {.node = node, .pod = name, .pending = true},
                                  .on_exit = std::move(on_exit)};
  Prune();
  changed_.NotifyAll();
  return pod.info;
}

absl::StatusOr<std::vector<launcher::NodeNews>> PodLauncher::TakeNews() {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(failure_);
  return std::exchange(news_, {});
}

void PodLauncher::Terminate(launcher::NodeId node) {
  const base::MutexLock lock(mutex_);
  if (Pod* const pod = Current(node)) Give(*pod, Order::kDelete);
}

void PodLauncher::Kill(launcher::NodeId node) {
  const base::MutexLock lock(mutex_);
  if (Pod* const pod = Current(node)) Give(*pod, Order::kDeleteNow);
}

void PodLauncher::End(std::span<const launcher::NodeId> nodes, absl::Duration grace) {
  const base::MutexLock lock(mutex_);
  const auto all_ended = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return CurrentOf(nodes).empty();
  };
  // The orders go out one at a time.
  const absl::Duration reported = kReportTime + std::ssize(nodes) * absl::Milliseconds(50);
  for (Pod* const pod : CurrentOf(nodes)) {
    pod->grace_seconds = std::max<int64_t>(1, absl::ToInt64Seconds(grace));
    const bool keep = plan_.policy().clean == job::CleanPods::kNone && pod->manifest.is_null() &&
                      pod->info.obstacle.empty();
    Give(*pod, keep ? Order::kStopAndKeep : Order::kDeleteSoon);
  }
  changed_.Wait(mutex_, absl::Now() + grace + reported, all_ended);
  for (Pod* const pod : CurrentOf(nodes)) Give(*pod, Order::kDeleteNow);
  changed_.Wait(mutex_, absl::Now() + reported, all_ended);
  // The API is away. The order stands, and a shard's lock keeps a successor waiting meanwhile.
  for (Pod* const pod : CurrentOf(nodes)) Ended(*pod, {.node = pod->info.node, .signal = SIGKILL});
  news_.clear();
}

std::string PodLauncher::PodOf(launcher::NodeId node) const {
  const base::MutexLock lock(mutex_);
  const auto name = current_.find(node);
  if (name == current_.end()) return "";
  const auto pod = pods_.find(name->second);
  return pod == pods_.end() || pod->second.gone ? "" : name->second;
}

std::string PodLauncher::LogTail(launcher::NodeId node) const {
  const std::string pod = PodOf(node);
  std::vector<std::string> lines;
  const auto take = [&](std::string_view line) {
    lines.emplace_back(line);
    return absl::OkStatus();
  };
  // It only adds to an error that is being reported.
  if (!pod.empty()) api_.ReadLog(pod, {kContainer, kPodTailLines}, take, {}).IgnoreError();
  return absl::StrJoin(lines, "\n");
}

void PodLauncher::Clean() {
  const base::MutexLock lock(mutex_);
  // Some still run if this master has given up before it adopted them.
  for (auto& [name, pod] : pods_) {
    if (!pod.exit || plan_.policy().clean == job::CleanPods::kAll) Give(pod, Order::kDelete);
  }
  changed_.Wait(mutex_, absl::Now() + kReportTime, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::ranges::none_of(pods_, [](const auto& entry) { return entry.second.is_due(); });
  });
}

PodLauncher::Pod* PodLauncher::Current(launcher::NodeId node) {
  const auto name = current_.find(node);
  if (name == current_.end()) return nullptr;
  const auto pod = pods_.find(name->second);
  return pod == pods_.end() || pod->second.exit ? nullptr : &pod->second;
}

std::vector<PodLauncher::Pod*> PodLauncher::CurrentOf(std::span<const launcher::NodeId> nodes) {
  std::vector<Pod*> pods;
  for (const launcher::NodeId node : nodes) {
    if (Pod* const pod = Current(node)) pods.push_back(pod);
  }
  return pods;
}

void PodLauncher::Give(Pod& pod, Order order) {
  if (order <= pod.ordered) return;
  pod.ordered = order;
  pod.retry_at = absl::InfinitePast();
  changed_.NotifyAll();
}

void PodLauncher::Prune() {
  std::erase_if(
      pods_, [](const auto& entry) { return entry.second.gone && !entry.second.awaits_adoption; });
  std::erase_if(current_, [&](const auto& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !pods_.contains(entry.second);
  });
  std::vector<Pod*> kept;
  for (auto& [name, pod] : pods_) {
    const bool is_record = pod.exit_decides && pod.exit && !pod.exit->retryable();
    if (pod.exit && !is_record && pod.ordered < Order::kDelete) kept.push_back(&pod);
  }
  std::ranges::sort(kept, std::greater(), &Pod::serial);
  const size_t most = plan_.policy().clean == job::CleanPods::kAll ? 0 : kMostEndedPodsKept;
  for (size_t i = most; i < kept.size(); ++i) Give(*kept[i], Order::kDelete);
}

void PodLauncher::WatchPods(const std::stop_token& stop) {
  const auto see = [this](bool gone) {
    return [this, gone](const Json& object) {
      const base::MutexLock lock(mutex_);
      See(object, gone);
    };
  };
  const auto listed = [this](absl::Time asked) {
    const base::MutexLock lock(mutex_);
    Listed(asked);
  };
  const absl::Status ended =
      api_.Watch(Kind::kPod, PartsOf(plan_.job()), {see(false), see(true), listed}, stop);
  const base::MutexLock lock(mutex_);
  failure_.Update(WithContext(ended, "the master cannot watch the job's pods"));
  changed_.NotifyAll();
}

void PodLauncher::See(const Json& object, bool gone) {
  auto found = pods_.find(NameOf(object));
  if (found == pods_.end()) {
    const std::optional<launcher::EarlierNode> who = IdentifyPod(object);
    if (!who || gone) return;
    found = pods_
                .emplace(NameOf(object),
                         Pod{.launch = who->launch, .serial = next_serial_++, .info = {who->node}})
                .first;
    // A creation that was given up on, or a predecessor's, has gone through after all.
    if (listed_) Give(found->second, Order::kDelete);
  }
  Pod& pod = found->second;
  pod.seen = true;
  pod.manifest = nullptr;
  pod.gone = gone;
  pod.leaving = IsBeingDeleted(object) || OwnerUid(object) != plan_.job_uid();
  const PodState state = ReadPod(pod.info.node, object, {gone, pod.ordered != Order::kNone});
  if (!state.exit) return Inform(pod, state.info);
  pod.info.pod = state.info.pod;
  // An injected sidecar would keep it running, and among its Service's endpoints.
  if (FieldAt(object, {"spec", "containers"}).size() > 1) Give(pod, Order::kDelete);
  Ended(pod, *state.exit);
}

void PodLauncher::Listed(absl::Time asked) {
  for (auto& [name, pod] : pods_) {
    if (pod.seen || pod.created >= asked) continue;
    pod.gone = true;  // It came and went while the watch was broken.
    Ended(pod, *ReadPod(pod.info.node, Json(), {.gone = true}).exit);
  }
  listed_ = true;
  changed_.NotifyAll();
}

void PodLauncher::Inform(Pod& pod, const launcher::NodeInfo& info) {
  if (pod.exit || std::exchange(pod.info, info) == info) return;
  if (pod.on_exit) news_.push_back({info, pod.launch.number});
}

void PodLauncher::Ended(Pod& pod, const launcher::NodeExit& exit) {
  changed_.NotifyAll();
  if (pod.exit) return;
  pod.exit = exit;
  if (const ExitHandler on_exit = std::exchange(pod.on_exit, nullptr)) on_exit(exit);
}

PodLauncher::Pods::iterator PodLauncher::NextDue() {
  // Shards come first, as all else waits for them.
  const auto urgency = [now = absl::Now()](const auto& entry) {
    const Pod& pod = entry.second;
    return std::tuple(!pod.is_due() || pod.retry_at > now, pod.info.node.role, pod.serial);
  };
  const auto next = std::ranges::min_element(pods_, {}, urgency);
  return next == pods_.end() || std::get<0>(urgency(*next)) ? pods_.end() : next;
}

void PodLauncher::CarryOutOrders(const std::stop_token& stop) {
  constexpr absl::Duration kRetryPoll = absl::Milliseconds(250);  // A retry's time sends no notice.
  while (!stop.stop_requested()) {
    std::string name;
    Pod before;
    {
      const base::MutexLock lock(mutex_);
      const auto any_due = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return NextDue() != pods_.end();
      };
      if (!changed_.Wait(mutex_, absl::Now() + kRetryPoll, any_due, stop)) continue;
      const auto next = NextDue();
      if (next == pods_.end() || stop.stop_requested()) continue;
      std::tie(name, before) = *next;
    }
    const absl::Status result = before.ordered == Order::kNone
                                    ? Make(before.info.node, before.manifest)
                                    : Send(name, before.ordered, before.grace_seconds);
    const base::MutexLock lock(mutex_);
    changed_.NotifyAll();
    const auto found = pods_.find(name);
    if (found != pods_.end()) NoteOutcome(found->second, before.ordered, result);
  }
}

void PodLauncher::NoteOutcome(Pod& pod, Order sent, const absl::Status& result) {
  const bool creates = sent == Order::kNone;
  if (!result.ok() && pod.ordered == sent) pod.retry_at = absl::Now() + kOrderRetryPause;
  if (!result.ok() && !IsWorthRetrying(result)) {
    failure_.Update(
        WithContext(result, absl::StrCat("the master cannot ", creates ? "start " : "end ",
                                         launcher::NodeName(pod.info.node))));
  }
  if (creates) return Made(pod, result);
  if (!result.ok()) return;
  pod.done = sent;
  if (pod.manifest.is_null()) return;
  // No event will come for a pod that never existed.
  pod.gone = true;
  Ended(pod, *ReadPod(pod.info.node, Json(), {.gone = true, .asked_to_end = true}).exit);
}

void PodLauncher::Made(Pod& pod, const absl::Status& result) {
  if (pod.seen) return;
  launcher::NodeInfo info = pod.info;
  info.obstacle = std::string(result.message());
  if (result.ok() || IsWorthRetrying(result)) Inform(pod, info);
  if (!result.ok()) return;
  pod.manifest = nullptr;
  pod.created = absl::Now();
}

absl::Status PodLauncher::Make(launcher::NodeId node, const Json& manifest) {
  if (node.role == launcher::Role::kShard) {
    TK_RETURN_IF_ERROR(EnsureExists(api_, Kind::kService, plan_.Service(node)));
  }
  if (const std::optional<Json> claim = plan_.Claim(node)) {
    TK_RETURN_IF_ERROR(EnsureExists(api_, Kind::kClaim, *claim));
  }
  const absl::Status created = api_.Create(Kind::kPod, manifest).status();
  return absl::IsAlreadyExists(created) ? absl::OkStatus() : created;
}

absl::Status PodLauncher::Send(const std::string& name, Order order, int64_t grace_seconds) {
  if (order == Order::kStopAndKeep) {
    const absl::Status patched =
        api_.Patch(Kind::kPod, name, {{"spec", {{"activeDeadlineSeconds", 1}}}}).status();
    return absl::IsNotFound(patched) ? absl::OkStatus() : patched;
  }
  Deletion how;
  if (order != Order::kDelete) how.grace_seconds = order == Order::kDeleteNow ? 0 : grace_seconds;
  return api_.Delete(Kind::kPod, name, how);
}

}  // namespace tensorkeep::kubernetes
