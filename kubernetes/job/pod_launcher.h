#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "kubernetes/api/api.h"
#include "kubernetes/job/manifests.h"
#include "launcher/launcher.h"

namespace tensorkeep::kubernetes {

// Runs nodes as pods, which outlive it. Only End and LogTail wait for the API: one thread of its
// own makes the other calls, and one watches.
class PodLauncher final : public launcher::Launcher {
 public:
  // Returns once it knows the job's pods. `api` must outlive it.
  static absl::StatusOr<std::unique_ptr<PodLauncher>> Create(Api& api, PodPlan plan);

  std::vector<launcher::EarlierNode> FindEarlierNodes(uint64_t incarnation) override;
  absl::StatusOr<launcher::NodeInfo> Start(launcher::NodeId node,
                                           const launcher::NodeCommand& command,
                                           ExitHandler on_exit) override;
  absl::StatusOr<std::vector<launcher::NodeNews>> TakeNews() override;
  void Terminate(launcher::NodeId node) override;
  void Kill(launcher::NodeId node) override;
  void End(std::span<const launcher::NodeId> nodes, absl::Duration grace) override;
  std::string LogTail(launcher::NodeId node) const override;

  // The node's latest pod, if that is still there.
  std::string PodOf(launcher::NodeId node) const;

  // At the job's end: deletes the pods that the clean-pod policy does not keep.
  void Clean();

 private:
  // What has been asked of a pod, in rising order of force.
  enum class Order : uint8_t { kNone, kStopAndKeep, kDelete, kDeleteSoon, kDeleteNow };

  struct Pod {
    bool is_due() const { return !gone && (ordered > done || (!manifest.is_null() && !exit)); }

    launcher::LaunchId launch;
    uint64_t serial = 0;
    Json manifest;              // Null once it has been created.
    bool exit_decides = false;  // The pod is kept to tell later masters how it ended.
    bool awaits_adoption = false;
    absl::Time created = absl::InfiniteFuture();
    absl::Time retry_at = absl::InfinitePast();
    bool seen = false;
    bool gone = false;
    bool leaving = false;  // It is being deleted, or belongs to an earlier Job of this name.
    Order ordered = Order::kNone;
    Order done = Order::kNone;
    int64_t grace_seconds = 0;  // Of kDeleteSoon.
    launcher::NodeInfo info;
    std::optional<launcher::NodeExit> exit;
    ExitHandler on_exit;
  };

  using Pods = std::map<std::string, Pod>;  // By name.

  PodLauncher(Api& api, PodPlan plan) : api_(api), plan_(std::move(plan)) {}

  void WatchPods(const std::stop_token& stop);
  void CarryOutOrders(const std::stop_token& stop);
  absl::Status Make(launcher::NodeId node, const Json& manifest);
  absl::Status Send(const std::string& name, Order order, int64_t grace_seconds);

  void See(const Json& object, bool gone) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Listed(absl::Time asked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Made(Pod& pod, const absl::Status& result) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Inform(Pod& pod, const launcher::NodeInfo& info) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Ended(Pod& pod, const launcher::NodeExit& exit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Give(Pod& pod, Order order) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Prune() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The node's latest pod, or null if that has ended.
  Pod* Current(launcher::NodeId node) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<Pod*> CurrentOf(std::span<const launcher::NodeId> nodes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The pod whose call to the API is most urgent, or the end of `pods_` if none is due.
  Pods::iterator NextDue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteOutcome(Pod& pod, Order sent, const absl::Status& result)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Api& api_;
  const PodPlan plan_;

  mutable base::Mutex mutex_;
  base::CondVar changed_;
  Pods pods_ ABSL_GUARDED_BY(mutex_);
  std::map<launcher::NodeId, std::string> current_
      ABSL_GUARDED_BY(mutex_);  // Each node's latest pod.
  std::vector<launcher::NodeNews> news_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_serial_ ABSL_GUARDED_BY(mutex_) = 0;
  bool listed_ ABSL_GUARDED_BY(mutex_) = false;

  std::jthread watcher_;
  std::jthread caller_;
};

}  // namespace tensorkeep::kubernetes
