#pragma once

#include <absl/time/time.h>

#include <cstddef>
#include <memory>

#include "base/bytes.h"
#include "base/time.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Bounds the bytes of the replies that a shard has read and not yet sent. At the bound further
// reads wait. Thread-safe.
class ReplyBudget {
 public:
  // Counts against the bound for as long as a copy lives, which may be longer than the budget.
  using Share = std::shared_ptr<const void>;

  // A reply that is not taken in this time stops counting, so its reader holds up no others.
  static constexpr absl::Duration kStall = absl::Seconds(2);

  ReplyBudget();

  // Call it before any other method. Until then there is no bound.
  void set_max_bytes(size_t bytes) { max_bytes_ = bytes; }

  // Waits until so many bytes fit, or nothing else is out. Small replies take no share.
  absl::StatusOr<Share> Take(size_t bytes, const base::Deadline& deadline) const;

  // Returns `values`, made to keep `share` until the transport has let go of them.
  static base::Bytes Tie(const base::Bytes& values, const Share& share);

 private:
  struct State;
  class Holder;

  size_t max_bytes_ = SIZE_MAX;
  const std::shared_ptr<State> state_;
};

}  // namespace tensorkeep::ps
