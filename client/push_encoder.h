#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "client/outbox.h"
#include "client/route.h"
#include "client/update.h"
#include "core/bags.h"
#include "core/push_id.h"
#include "core/status.h"

namespace tensorkeep {

// A push that every shard will accept, less its identity. It owns its bytes: gRPC may hold on to
// them after a call has timed out, and an undecided push is sent again.
struct EncodedPush {
  std::vector<Outbox> shards;
  bool has_gradients = false;
  std::optional<Version> computed_at;
};

// Checks an update whole, merges repeated ids, and splits it over the shards.
class PushEncoder {
 public:
  // Every error is INVALID_ARGUMENT. `client` is the one whose tensors may appear.
  static absl::StatusOr<EncodedPush> Encode(const Update& update, uint64_t client,
                                            const RouteCache& routes, Mode mode);

 private:
  using Entry = Update::Entry;

  PushEncoder(const RouteCache& routes, Mode mode, Precision transfer);

  static absl::Status Check(const Entry& entry, uint64_t client);

  // The entries are of one kind, for one tensor.
  absl::Status Add(std::span<const Entry* const> entries, std::optional<double> learning_rate);
  // Adds the gradient if the shards are to spread it. If not, returns it spread.
  absl::StatusOr<std::optional<RowsById>> AddBags(const Operation& blank, const Entry& entry,
                                                  bool alone);
  absl::Status AddRows(Operation blank, size_t width, std::span<const int64_t> ids,
                       std::span<const float> values);
  absl::Status AddDense(Operation blank, std::span<const Entry* const> entries);
  WireBlock MakeBlock(int32_t shard, Operation operation, Bytes ids, Bytes values);

  const RouteCache& routes_;
  const int32_t shard_count_;
  const Mode mode_;
  const Precision transfer_;
  EncodedPush push_;
  std::vector<size_t> held_bytes_;  // By shard.
  size_t spread_bytes_ = 0;
};

}  // namespace tensorkeep
