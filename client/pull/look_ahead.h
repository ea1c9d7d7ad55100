#pragma once

#include <absl/time/time.h>

#include <span>

#include "client/shard_set.h"
#include "tensorkeep/client.h"

namespace tensorkeep::client {

// Client::LookAhead, on one set of shards.
absl::StatusOr<bool> LookAhead(std::span<const UpcomingRows> rows, ShardSet& shards,
                               absl::Time deadline);

}  // namespace tensorkeep::client
