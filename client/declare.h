#pragma once

#include <cstdint>
#include <optional>

#include "client/push_encoder.h"
#include "client/push_screen.h"
#include "client/shard_set.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep::client {

struct InitialValues {
  uint64_t fingerprint;
  EncodedPush assignment;
};

// Declares on shard 0, which decides between rival declarations, and then gives every shard its
// decision. Values are sent only if the tensor is new.
absl::StatusOr<Generation> DeclareEverywhere(ShardSet& shards, PushScreen& screen,
                                             const TensorSpec& spec,
                                             const std::optional<InitialValues>& values,
                                             absl::Time deadline);

// Drops on shard 0 first too. If that has dropped the table already, it completes the drop.
absl::Status DropEverywhere(ShardSet& shards, PushScreen& screen, const std::string& table,
                            absl::Time deadline);

}  // namespace tensorkeep::client
