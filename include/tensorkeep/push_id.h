#pragma once

#include <cstdint>
#include <variant>

#include "tensorkeep/version.h"

namespace tensorkeep {

inline constexpr int32_t kMaxSlotsPerStep = 1 << 16;

// A push's identity in sync mode: one minibatch of the step that turns version `step` into
// `step + 1`.
struct StepSlot {
  Version step = 0;
  int32_t slot = 0;
  int32_t slot_count = 1;
  int64_t records = 1;  // The slot's weight in the step's average. 0 for a skipped minibatch.
  // The slot stands for a minibatch that may be computed again, so every push for it is the same
  // push, whatever its values. Otherwise a push with other contents is refused.
  bool minibatch = false;
};

// Names an ordered sequence of async pushes. An id is used once in a job's life.
using StreamId = uint64_t;

// A push's identity in async mode.
struct StreamPosition {
  StreamId stream = 0;
  int64_t sequence = 1;  // From 1, without gaps.
};

using PushId = std::variant<StepSlot, StreamPosition>;

}  // namespace tensorkeep
