#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "core/cluster.h"
#include "rpc/unary.h"
#include "tensorkeep/status.h"

namespace tensorkeep::client {

struct ShardCall {
  int32_t shard = 0;
  rpc::Call call;  // Without a channel.
  bool repeatable = true;
  // An error that is an answer, and so is left in `call.status` for the caller.
  absl::StatusCode tolerated = absl::StatusCode::kOk;
  int attempts = 0;
};

// For a client of an earlier incarnation.
absl::Status RolledBackError(Version first_version);

// The channels to a job's shards. A request to `stop` cancels all calls, present and future.
// Thread-safe.
class ShardSet {
 public:
  // For the master, which knows where the shards are.
  explicit ShardSet(const ClusterInfo& cluster, std::stop_token stop = {},
                    Credentials credentials = {});

  // Asks the master, now and whenever a shard cannot be reached. The shards get the credentials of
  // its channel.
  static absl::StatusOr<std::unique_ptr<ShardSet>> Discover(std::shared_ptr<rpc::Channel> master,
                                                            absl::Time deadline,
                                                            std::stop_token stop);

  const std::stop_token& stop() const { return stop_; }
  const ClusterSettings& settings() const { return settings_; }
  IncarnationId incarnation() const { return incarnation_; }
  bool steps_are_planned() const { return steps_are_planned_; }
  int32_t size() const { return settings_.shard_count; }

  // Runs the calls at once, repeating those that find their shard unavailable until the deadline.
  // One that is not `repeatable` fails instead. Returns the first error, with its shard's id and
  // address.
  absl::Status Run(std::span<ShardCall> calls, absl::Time deadline);

  // Sends one small request to every shard. The replies are by shard.
  template <class Reply, class Request>
  absl::StatusOr<std::vector<Reply>> AskAll(const char* method, const Request& request,
                                            absl::Time deadline) {
    std::vector<Reply> replies(size());
    std::vector<ShardCall> calls;
    calls.reserve(replies.size());
    for (int32_t shard = 0; shard < size(); ++shard) {
      calls.push_back({shard, rpc::UnaryCall(nullptr, method, request, replies[shard])});
    }
    TK_RETURN_IF_ERROR(Run(calls, deadline));
    return replies;
  }

  // Waits until every shard has reached `version`, and returns the lowest that one is at.
  absl::StatusOr<Version> AwaitVersion(Version version, absl::Time deadline);
  // The highest version at which every shard has been seen.
  Version reached_by_all() const { return reached_by_all_; }
  void NoteReachedByAll(Version version);

 private:
  absl::Status RefreshAddresses(absl::Time deadline);
  std::shared_ptr<rpc::Channel> ChannelTo(int32_t shard) const;
  void SetAddresses(const std::vector<std::string>& addresses);

  const ClusterSettings settings_;
  const IncarnationId incarnation_;
  const bool steps_are_planned_;
  const std::stop_token stop_;
  const Credentials credentials_;
  std::shared_ptr<rpc::Channel> master_;  // May be null. Constant once shared.

  std::atomic<Version> reached_by_all_ = 0;

  mutable base::Mutex mutex_;
  std::vector<std::shared_ptr<rpc::Channel>> channels_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::client
