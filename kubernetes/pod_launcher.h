#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "kubernetes/api.h"
#include "kubernetes/manifests.h"
#include "launcher/launcher.h"

namespace tensorkeep::kubernetes {

// Runs nodes as pods, which outlive it. Only End and LogTail wait for the API: one thread of its
// own makes the other calls, and one watches.
class PodLauncher final : public launcher::Launcher {
 public:
  // Returns once it knows the job's pods. `api` must outlive it.
  static absl::StatusOr<std::unique_ptr<PodLauncher>> Create(Api& api, PodPlan plan);

  std::vector<launcher::Survivor> FindSurvivors(uint64_t incarnation) override;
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
    bool exit_decides = false;  // So the pod is kept, to tell later masters how its rank has ended.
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

  PodLauncher(Api& api, PodPlan plan) : api_(api), plan_(std::move(plan)) {}

  void WatchPods(const std::stop_token& stop);
  void CarryOutOrders(const std::stop_token& stop);
  absl::Status Make(launcher::NodeId node, const Json& manifest);
  absl::Status Send(const std::string& name, Order order, int64_t grace_seconds);

  // These need the mutex.
  void See(const Json& object, bool gone);
  void Listed(absl::Time asked);
  void Made(Pod& pod, const absl::Status& result);
  void Inform(Pod& pod, const launcher::NodeInfo& info);
  void Ended(Pod& pod, const launcher::NodeExit& exit);
  void Give(Pod& pod, Order order);
  void Prune();
  Pod* Current(launcher::NodeId node);

  Api& api_;
  const PodPlan plan_;

  mutable std::mutex mutex_;  // Guards all below but the threads.
  std::condition_variable_any changed_;
  std::map<std::string, Pod> pods_;                  // By name.
  std::map<launcher::NodeId, std::string> current_;  // Each node's latest pod.
  std::vector<launcher::NodeNews> news_;
  absl::Status failure_;
  uint64_t next_serial_ = 0;
  bool listed_ = false;

  std::jthread watcher_;
  std::jthread caller_;
};

}  // namespace tensorkeep::kubernetes
