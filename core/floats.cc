#include "core/floats.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/loops.h"
#include "base/parallel.h"

namespace tensorkeep {

static_assert(std::endian::native == std::endian::little, "tensors travel as they lie in memory");

TK_WIDE_LOOPS bool AllFinite(std::span<const std::byte> values) {
  // Adding 1 to an exponent of all ones carries into the sign bit. The loop vectorizes.
  constexpr uint32_t kExponent = 0x7f800000;
  constexpr uint32_t kExponentOne = 0x00800000;
  uint32_t carries = 0;
#pragma GCC unroll 4
  for (size_t i = 0; i < values.size() / sizeof(float); ++i) {
    uint32_t bits = 0;
    std::memcpy(&bits, values.data() + (i * sizeof bits), sizeof bits);
    carries |= (bits & kExponent) + kExponentOne;
  }
  return carries >> 31 == 0;
}

bool AllFinite(const base::Bytes& values) {
  std::vector<std::byte> scratch;
  for (base::BytesReader reader(values); reader.remaining() >= sizeof(float);) {
    const size_t whole = reader.Contiguous().size() / sizeof(float) * sizeof(float);
    const size_t size = std::max(whole, sizeof(float));
    if (!AllFinite({reader.View(size, scratch), size})) return false;
  }
  return true;
}

base::Bytes ToPrecision(base::Bytes values, Precision precision, float scale) {
  if (precision == Precision::kFloat32 && scale == 1) return values;
  const size_t count = values.size() / sizeof(float);
  const size_t each = BytesPerValue(precision);
  const std::shared_ptr<std::byte[]> narrow =
      std::make_unique_for_overwrite<std::byte[]>(count * each);
  base::ForEachShare(count, sizeof(float), [&](size_t begin, size_t end) {
    base::BytesReader reader(values);
    reader.Skip(begin * sizeof(float));
    std::array<float, 1024> aligned;
    for (size_t at = begin; at < end; at += aligned.size()) {
      const auto run = std::span(aligned).first(std::min(aligned.size(), end - at));
      reader.Read(run.data(), run.size_bytes());
      Narrow(precision, run, narrow.get() + (at * each), scale);
    }
  });
  return {std::span(narrow.get(), count * each), narrow};
}

base::Bytes ToFloat32(base::Bytes values, Precision precision, float scale) {
  if (precision == Precision::kFloat32 && scale == 1) return values;
  FloatBuffer wide(values.size() / BytesPerValue(precision));
  base::ForEachShare(wide.span().size(), sizeof(float), [&](size_t begin, size_t end) {
    base::BytesReader reader(values);
    reader.Skip(begin * BytesPerValue(precision));
    ReadFloats(reader, precision, wide.span().subspan(begin, end - begin), scale);
  });
  return std::move(wide).Share();
}

void ReadFloats(base::BytesReader& reader, Precision precision, std::span<float> out, float scale) {
  if (precision == Precision::kFloat32 && scale == 1) {
    reader.Read(out.data(), out.size_bytes());
    return;
  }
  const size_t each = BytesPerValue(precision);
  std::vector<std::byte> scratch;
  while (!out.empty()) {
    const size_t count = std::clamp<size_t>(reader.Contiguous().size() / each, 1, out.size());
    Widen(precision, reader.View(count * each, scratch), out.first(count), scale);
    out = out.subspan(count);
  }
}

}  // namespace tensorkeep
