#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "client/routing/outbox.h"
#include "client/routing/route.h"
#include "core/operation.h"
#include "tensorkeep/push_id.h"
#include "tensorkeep/status.h"
#include "tensorkeep/update.h"

namespace tensorkeep::client {

// A push that every shard will accept, less its identity. It owns its bytes: gRPC may hold on to
// them after a call has timed out, and an undecided push is sent again.
struct EncodedPush {
  std::vector<Outbox> shards;
  std::vector<Tensor> tensors;  // The tensors that it changes. They may repeat.
  size_t largest_part = 0;      // The most that one shard holds of it, in bytes.
  // Of the weights that it deletes in sync mode, where a step keeps a copy of what it replaces.
  size_t copied_bytes = 0;
  bool has_gradients = false;
  bool only_deletes = true;
  std::optional<Version> computed_at;
};

// Checks an update whole, merges repeated ids, and splits it over the shards.
class PushEncoder {
 public:
  // Every error is INVALID_ARGUMENT. `client` is the one whose tensors may appear.
  static absl::StatusOr<EncodedPush> Encode(const Update& update, uint64_t client,
                                            const RouteCache& routes, Mode mode);

  // Tells the update from any other, and is the same on any number of shards.
  static uint64_t Hash(const Update& update);

 private:
  using Entry = Update::Entry;

  // Adds a part's blocks to the outboxes.
  using Packing = std::function<void(PushEncoder&)>;

  // Entries of one kind, for one tensor.
  struct Part {
    std::vector<const Entry*> entries;
    std::optional<double> learning_rate;
    bool may_send_bags = false;
  };

  PushEncoder(const RouteCache& routes, Mode mode, Precision transfer);

  static absl::Status Check(const Entry& entry, uint64_t client);
  // Returns the edits in order, then each tensor's gradients.
  absl::StatusOr<std::vector<Part>> Group(const Update& update, uint64_t client) const;

  // The Prepare methods check, merge and copy. Parts are prepared in parallel.
  absl::StatusOr<Packing> Prepare(const Part& part) const;
  // Empty if sending the bags would not pay.
  Packing PrepareBags(Operation blank, const Bags& bags, std::span<const uint32_t> sizes,
                      std::span<const float> scaled) const;
  absl::StatusOr<Packing> PrepareRows(Operation blank, size_t width, std::span<const int64_t> ids,
                                      std::span<const float> values) const;
  static absl::StatusOr<Packing> PrepareDense(Operation blank,
                                              std::span<const Entry* const> entries);

  proto::WireBlock MakeBlock(int32_t shard, Operation operation, base::Bytes ids,
                             base::Bytes values);

  const RouteCache& routes_;
  const int32_t shard_count_;
  const Mode mode_;
  const Precision transfer_;
  EncodedPush push_;
  std::vector<size_t> held_bytes_;  // By shard.
};

}  // namespace tensorkeep::client
