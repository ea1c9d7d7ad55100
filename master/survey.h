#pragma once

#include <map>
#include <set>

#include "core/push_id.h"
#include "core/status.h"
#include "master/cluster_service.h"

namespace tensorkeep {

// What a new master finds on its shards. It keeps no progress of its own, so this is all it knows.
struct Survey {
  Version lowest = 0;
  Version highest = 0;
  // Async mode.
  std::set<StreamId> open;              // On any shard.
  std::map<StreamId, StreamId> closed;  // On every shard, as in SavedStreams.
};

// Before clients are admitted. Finishes closing the streams that an earlier master had begun to
// close, and takes over its leases. DATA_LOSS if the shards differ by more than pushes in flight
// can explain, as they do when a log has lost its end.
absl::StatusOr<Survey> SurveyShards(ClusterService& cluster);

}  // namespace tensorkeep
