#pragma once

#include <functional>

#include "client/shard_set.h"
#include "proto/shard.pb.h"
#include "tensorkeep/client.h"

namespace tensorkeep::client {

// The names that every shard has. A tensor that is still being declared is not part of the model.
absl::StatusOr<std::vector<std::string>> ListTensors(ShardSet& shards, ReadAt at,
                                                     absl::Time deadline);

// Calls GetModel on all shards at once, and calls `receive` with each ModelChunk message, on
// this thread. With no parts in `request` it reads every tensor. A call that breaks goes on where
// it was; `timeout` is how long all may go without progress.
absl::Status StreamModel(ShardSet& shards, v1::GetModelRequest request, absl::Duration timeout,
                         const std::function<absl::Status(const base::Bytes&)>& receive);

// Gives one ModelChunk message to a visitor: a table's rows together, or each dense slice by
// itself.
absl::Status VisitChunk(const base::Bytes& message, const ModelVisitor& visit);

}  // namespace tensorkeep::client
