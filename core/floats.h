#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

#include "base/bytes.h"
#include "core/precision.h"

// Runs of float32 on their way to or from the wire.
namespace tensorkeep {

// Uninitialized floats, to be filled and then shared as Bytes.
class FloatBuffer {
 public:
  explicit FloatBuffer(size_t size)
      : values_(std::make_unique_for_overwrite<float[]>(size)), size_(size) {}

  float* data() { return values_.get(); }
  std::span<float> span() { return {values_.get(), size_}; }
  base::Bytes Share() && {
    return {std::as_bytes(span()), std::shared_ptr<float[]>(std::move(values_))};
  }

 private:
  std::unique_ptr<float[]> values_;
  size_t size_;
};

// Asks for each cache line of the range once: a repeat would wait on the same TLB miss.
inline void PrefetchLines(const void* start, size_t size) {
  constexpr size_t kLine = 64;
  const auto* bytes = static_cast<const char*>(start);
  __builtin_prefetch(bytes);
  for (size_t at = kLine - (reinterpret_cast<uintptr_t>(start) % kLine); at < size; at += kLine) {
    __builtin_prefetch(bytes + at);
  }
}

// Neither pointer needs to be aligned.
inline void CopyFloats(void* to, const void* from, size_t count) {
  // A call to memcpy costs more than a narrow row's few moves.
  constexpr size_t kLine = 64;
  constexpr size_t kWidestInlined = 256;
  const size_t size = count * sizeof(float);
  if (size % kLine != 0 || size > kWidestInlined) {
    std::memcpy(to, from, size);
    return;
  }
  for (size_t at = 0; at < size; at += kLine) {
    std::memcpy(static_cast<std::byte*>(to) + at, static_cast<const std::byte*>(from) + at, kLine);
  }
}

// sums[i] += values[i]. They do not overlap.
inline void AddFloats(float* __restrict sums, const float* __restrict values, size_t count) {
  for (size_t i = 0; i < count; ++i) sums[i] += values[i];
}

// sums[i] += weight * values[i], rounding the product first. `values` need not be aligned.
inline void AddScaled(std::span<float> sums, float weight, const std::byte* __restrict values) {
  for (size_t i = 0; i < sums.size(); ++i) {
    float value = 0;
    std::memcpy(&value, values + (i * sizeof value), sizeof value);
    sums[i] += weight * value;
  }
}

// False if any value is a NaN or an infinity. The size is a multiple of 4 bytes.
bool AllFinite(std::span<const std::byte> values);
bool AllFinite(const base::Bytes& values);

// Narrow and Widen, for values on the wire. Float32 ones at scale 1 are passed on, not copied.
base::Bytes ToPrecision(base::Bytes values, Precision precision, float scale = 1);
base::Bytes ToFloat32(base::Bytes values, Precision precision, float scale = 1);

// Widens the reader's next values.
void ReadFloats(base::BytesReader& reader, Precision precision, std::span<float> out,
                float scale = 1);

}  // namespace tensorkeep
