#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "client/shard_set.h"
#include "core/cluster.h"
#include "core/push_id.h"
#include "rpc/server/server.h"
#include "tensorkeep/status.h"

namespace tensorkeep::v1 {
class RegisterShardRequest;
}

namespace tensorkeep::master {

struct ClusterServiceOptions {
  size_t max_leased_streams = 4096;
  // The stream of a client that does not renew it for this long is closed.
  absl::Duration lease_lifetime = absl::Seconds(15);
  IncarnationId incarnation = 0;
  Version first_version = 0;       // Of the incarnation.
  bool steps_are_planned = false;  // As in ClusterInfo.
  bool admit_at_once = true;       // Otherwise clients wait for Admit.
  // Decides on each registration, from its handler's thread. Empty: all are taken.
  std::function<bool(int32_t shard, int32_t launch, Version version)> accept_shard;
  Credentials credentials;  // For its calls to the shards.
};

// The Cluster service: it knows where the shards are, and leases streams to free-standing clients.
// Thread-safe. It needs no launcher, so it can run in one process with its shards:
//
//   ClusterService cluster(settings);
//   auto server = rpc::Server::Start("127.0.0.1:0", cluster.Methods());
//   ...                  // Start ShardServers and Clients with the server's address.
//   cluster.Shutdown();  // Then destroy the server, and last the service.
class ClusterService {
 public:
  explicit ClusterService(const ClusterSettings& settings, ClusterServiceOptions options = {});

  // The handlers refer to this object.
  std::vector<rpc::Method> Methods();

  // Channels to the shards. Waits until all serve. Once one is lost, the set's calls end with
  // CANCELLED: ask for another.
  absl::StatusOr<std::shared_ptr<client::ShardSet>> AwaitShards(absl::Time deadline);

  absl::Status RegisterShard(const v1::RegisterShardRequest& request);
  // Until it registers again.
  void ForgetShard(int32_t shard);

  // Takes over the leases that an earlier master gave.
  void AdoptLeases(std::span<const StreamId> streams);
  void Admit();
  // Waits for Admit. `incarnation` is the caller's, or 0.
  absl::Status AwaitAdmission(absl::Time deadline, IncarnationId incarnation = 0);

  // As in client/shard_admin.h, but never during a checkpoint's cut.
  absl::Status OpenStream(StreamId stream, absl::Time deadline);
  absl::StatusOr<int64_t> CloseStream(StreamId stream, absl::Time deadline);

  // Calls `cut` while no stream is being opened or closed.
  void WithStreamsHeld(absl::FunctionRef<void()> cut);

  // Makes all waits and calls to shards, present and future, return CANCELLED.
  void Shutdown();

 private:
  void SetAddress(int32_t shard, const std::string& address);
  absl::StatusOr<ClusterInfo> GetCluster(absl::Time deadline);
  absl::StatusOr<StreamId> LeaseStream(absl::Time deadline);
  absl::Status ReleaseStream(StreamId stream, absl::Time deadline);

  absl::Status RenewStream(StreamId stream);
  absl::Status GetModel(rpc::ServerCall& call);

  // What a client that has died leaves undone, in async and in sync mode.
  void EndLapsedLeases();
  void CompleteCommits();

  absl::StatusOr<StreamId> ReserveStream();
  absl::Status AwaitRegistrations(std::unique_lock<std::mutex>& lock, absl::Time deadline);

  const ClusterSettings settings_;
  const ClusterServiceOptions options_;
  // Random, so that a client of an earlier master cannot push on another's stream.
  const uint64_t first_lease_;

  base::SharedMutex cuts_;  // Shared by openings and closings.

  std::mutex mutex_;  // Guards all below. Never held during a call to a shard.
  std::condition_variable changed_;
  std::vector<std::string> addresses_;        // By shard id. Empty while the shard does not serve.
  std::shared_ptr<client::ShardSet> shards_;  // Made on demand; dropped when an address changes.
  std::stop_source shards_lost_;              // Ends that set's calls.
  bool admitted_;
  uint64_t lease_count_ = 0;
  // How many checks each lease has gone unrenewed. Counting them discounts the master's own pauses.
  absl::flat_hash_map<StreamId, int> leased_;
  bool shut_down_ = false;

  std::map<Fingerprint, int> sweeps_prepared_;  // The sweeper's: how often it has seen each push.
  std::jthread sweeper_;
};

}  // namespace tensorkeep::master
