#pragma once

#include <cstdint>
#include <random>

namespace tensorkeep {

// A name that nothing else has had. Never 0, and never derived from a job's seed.
inline uint64_t RandomId() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

}  // namespace tensorkeep
