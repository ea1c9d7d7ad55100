#pragma once

#include <absl/time/time.h>

#include <cstddef>
#include <memory>
#include <span>

#include "tensorkeep/push_id.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

class ClusterService;

// Looks after the clients that push without a task, and clears up after one that dies in the middle
// of a push. In async mode such a client leases a stream, which is closed when the lease lapses. In
// sync mode it needs nothing from the master, and its push is committed or aborted on every shard.
// Thread-safe, but only one thread may call Sweep.
class ClientSweeper {
 public:
  // A lease lapses when it has not been renewed for this many sweeps. Counting sweeps, and not
  // time, discounts the master's own pauses.
  static constexpr int kSweepsPerLease = 15;

  // The result refers to `cluster`.
  static std::unique_ptr<ClientSweeper> Create(Mode mode, ClusterService& cluster,
                                               size_t max_leases);
  virtual ~ClientSweeper() = default;

  virtual absl::StatusOr<StreamId> Lease(absl::Time deadline) = 0;
  virtual absl::Status Renew(StreamId stream) = 0;
  // Does nothing if the lease has ended.
  virtual absl::Status Release(StreamId stream, absl::Time deadline) = 0;
  // Takes over the leases that an earlier master gave.
  virtual void Adopt(std::span<const StreamId> streams) = 0;

  // Call it periodically, once clients are admitted. What one sweep cannot do, the next tries
  // again.
  virtual void Sweep() = 0;
  // How long to keep trying for a cut, if only a dead client's push may be in its way. It includes
  // the pause after the last try, which is not taken.
  virtual absl::Duration time_to_clear_up() const = 0;
};

}  // namespace tensorkeep::master
