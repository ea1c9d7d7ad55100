#pragma once

#include <cstdint>
#include <span>

#include "tensorkeep/tensor_spec.h"

namespace tensorkeep {

// Computes first values as a pure function of (seed, tensor name, id). Thread-safe.
class Initializer {
 public:
  Initializer(const TensorSpec& spec, uint64_t seed);

  // `id` is a row's id, or a dense tensor's slice number. The values are rounded to the nearest
  // that the tensor's storage holds.
  void Fill(int64_t id, std::span<float> out) const;

 private:
  void Draw(int64_t id, std::span<float> out) const;

  InitializerSpec spec_;
  Precision storage_;
  uint64_t key_;
};

}  // namespace tensorkeep
