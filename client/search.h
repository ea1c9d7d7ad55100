#pragma once

#include <absl/time/time.h>

#include "client/shard_set.h"
#include "tensorkeep/search.h"
#include "tensorkeep/update.h"

namespace tensorkeep::client {

// Has each shard search its own rows, and merges what they find. `query` is valid for the table.
absl::StatusOr<SearchResult> SearchShards(ShardSet& shards, const Tensor& table,
                                          const SearchQuery& query, ReadAt at, absl::Time deadline);

}  // namespace tensorkeep::client
