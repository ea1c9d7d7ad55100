#pragma once

#include <cstdint>
#include <optional>

#include "client/push/encoder.h"
#include "client/push/precheck.h"
#include "client/shard_set.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep::client {

struct InitialValues {
  uint64_t fingerprint;
  EncodedPush assignment;
};

// Declares on shard 0, which decides between rival declarations, and then gives every shard its
// decision. Values are sent only if the tensor is new.
absl::StatusOr<Generation> DeclareEverywhere(ShardSet& shards, Precheck& precheck,
                                             const TensorSpec& spec,
                                             const std::optional<InitialValues>& values,
                                             absl::Time deadline);

// Drops on shard 0 first, and then on the rest. If shard 0 has dropped the table already, it
// completes the drop.
absl::Status DropEverywhere(ShardSet& shards, Precheck& precheck, const std::string& table,
                            absl::Time deadline);

}  // namespace tensorkeep::client
