#pragma once

#include <cstdint>
#include <string>

#include "tensorkeep/version.h"

namespace tensorkeep::checkpoint {

// What a shard takes from a checkpoint when it starts. The checkpoint may have any shard count.
struct RestoreOptions {
  enum class Kind : uint8_t {
    // Weights, optimizer state, version and task streams. The seed must be the checkpoint's.
    kResume,
    // The same, but each tensor's first declaration may change its learning rate.
    kNewRun,
    // The shard starts empty, at version 0. A tensor that is declared with the name, kind and shape
    // of one in the checkpoint gets its weights.
    kWeightsOnly,
  };

  Kind kind = Kind::kResume;
  std::string job_dir;
  Version version = 0;
};

}  // namespace tensorkeep::checkpoint
