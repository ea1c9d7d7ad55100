#include "master/service/client_sweeper.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <map>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/system.h"
#include "client/shard_admin.h"
#include "core/push_id.h"
#include "master/service/cluster_service.h"

namespace tensorkeep::master {
namespace {

constexpr int kSweepsUntilAbandoned = 10;
constexpr absl::Duration kSweepTimeout = absl::Seconds(5);

absl::Status LeaseHasEnded() { return absl::FailedPreconditionError("the lease has ended"); }

class SyncSweeper final : public ClientSweeper {
 public:
  explicit SyncSweeper(ClusterService& cluster) : cluster_(cluster) {}

  absl::StatusOr<StreamId> Lease(absl::Time) override {
    return absl::FailedPreconditionError(
        "this job runs in sync mode, which has no streams; give each push its step and slot");
  }
  absl::Status Renew(StreamId) override { return LeaseHasEnded(); }
  absl::Status Release(StreamId, absl::Time) override { return absl::OkStatus(); }
  void Adopt(std::span<const StreamId>) override {}

  void Sweep() override {
    const absl::StatusOr<std::shared_ptr<client::ShardSet>> shards =
        cluster_.AwaitShards(absl::InfinitePast());
    if (!shards.ok()) return;
    const absl::Time deadline = absl::Now() + kSweepTimeout;
    client::CompleteCommits(**shards, deadline).IgnoreError();
    std::map<Fingerprint, int> sweeps;
    std::vector<Receipt> abandoned;
    for (const Receipt& push :
         client::ListPrepared(**shards, deadline).value_or(std::vector<Receipt>())) {
      // A minibatch is issued again, and its successor commits what is prepared.
      if (push.fingerprint == kNoFingerprint) continue;
      const int seen = (sweeps_prepared_[push.fingerprint] + 1) % kSweepsUntilAbandoned;
      if (sweeps.emplace(push.fingerprint, seen).second && seen == 0) abandoned.push_back(push);
    }
    sweeps_prepared_ = std::move(sweeps);
    client::AbortPrepared(**shards, abandoned, deadline).IgnoreError();
  }

  // Long enough for the next sweep.
  absl::Duration time_to_clear_up() const override { return absl::Seconds(8); }

 private:
  ClusterService& cluster_;
  std::map<Fingerprint, int> sweeps_prepared_;  // How many sweeps have seen each prepared push.
};

class AsyncSweeper final : public ClientSweeper {
 public:
  AsyncSweeper(ClusterService& cluster, size_t max_leases)
      : cluster_(cluster), max_leases_(max_leases) {}

  absl::StatusOr<StreamId> Lease(absl::Time deadline) override {
    TK_RETURN_IF_ERROR(cluster_.AwaitAdmission(deadline));
    TK_RETURN_IF_ERROR(cluster_.AwaitShards(deadline).status());
    TK_ASSIGN_OR_RETURN(const StreamId stream, Reserve());
    // After a failure nobody renews the lease, so whatever was opened gets closed.
    TK_RETURN_IF_ERROR(cluster_.OpenStream(stream, deadline));
    return stream;
  }

  absl::Status Renew(StreamId stream) override {
    const base::MutexLock lock(mutex_);
    const auto lease = leases_.find(stream);
    if (lease == leases_.end() || lease->second > kSweepsPerLease) return LeaseHasEnded();
    lease->second = 0;
    return absl::OkStatus();
  }

  absl::Status Release(StreamId stream, absl::Time deadline) override {
    {
      const base::MutexLock lock(mutex_);
      if (!leases_.contains(stream)) return absl::OkStatus();
    }
    TK_RETURN_IF_ERROR(cluster_.CloseStream(stream, deadline).status());
    const base::MutexLock lock(mutex_);
    leases_.erase(stream);
    return absl::OkStatus();
  }

  void Adopt(std::span<const StreamId> streams) override {
    const base::MutexLock lock(mutex_);
    for (const StreamId stream : streams) leases_.emplace(stream, 0);
  }

  void Sweep() override {
    std::vector<StreamId> lapsed;
    {
      const base::MutexLock lock(mutex_);
      for (auto& [stream, sweeps] : leases_) {
        if (++sweeps > kSweepsPerLease) lapsed.push_back(stream);
      }
    }
    const absl::Time deadline = absl::Now() + kSweepTimeout;
    for (const StreamId stream : lapsed) Release(stream, deadline).IgnoreError();
  }

  // Long enough for a lease to lapse.
  absl::Duration time_to_clear_up() const override { return absl::Seconds(24); }

 private:
  absl::StatusOr<StreamId> Reserve() {
    const base::MutexLock lock(mutex_);
    if (leases_.size() >= max_leases_) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "%d clients hold a stream, which is the limit; close those that have finished pushing",
          leases_.size()));
    }
    return leases_.emplace(LeasedStream(next_lease_++), 0).first->first;
  }

  ClusterService& cluster_;
  const size_t max_leases_;

  base::Mutex mutex_;  // Never held during a call to a shard.
  // Starts at random, so that a client of an earlier master cannot push on another's stream.
  uint64_t next_lease_ ABSL_GUARDED_BY(mutex_) = base::RandomId() >> 32 << 30;
  // For how many sweeps each lease has gone unrenewed.
  absl::flat_hash_map<StreamId, int> leases_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<ClientSweeper> ClientSweeper::Create(Mode mode, ClusterService& cluster,
                                                     size_t max_leases) {
  if (mode == Mode::kSync) return std::make_unique<SyncSweeper>(cluster);
  return std::make_unique<AsyncSweeper>(cluster, max_leases);
}

}  // namespace tensorkeep::master
