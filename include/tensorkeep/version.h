#pragma once

#include <cstdint>
#include <string>

namespace tensorkeep {

// Counts the updates applied: steps in sync mode, pushes in async mode.
using Version = int64_t;

enum class Mode : uint8_t { kSync, kAsync };

inline std::string ModeName(Mode mode) { return mode == Mode::kSync ? "sync" : "async"; }

// Which state a read asks for.
struct ReadAt {
  enum class Kind : uint8_t { kMinimum, kFixed };

  static ReadAt Latest() { return {}; }
  // Live state at `version` or later, waiting for it up to the deadline.
  static ReadAt Minimum(Version version) { return {Kind::kMinimum, version}; }
  // Exactly `version`, or NOT_FOUND. In sync mode a future step is waited for.
  static ReadAt Fixed(Version version) { return {Kind::kFixed, version}; }

  Kind kind = Kind::kMinimum;
  Version version = 0;
};

// What all of a job's shards have in common.
struct ClusterSettings {
  Mode mode = Mode::kSync;
  int32_t shard_count = 1;
  uint64_t seed = 0;                  // Of the initializers.
  bool staleness_modulation = false;  // Async mode: divide a push's rate by its staleness.
};

}  // namespace tensorkeep
