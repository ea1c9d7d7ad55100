// Highway compiles this file once for each instruction set.

#include "optimizer/rounding.h"

#include <algorithm>

#include "core/floats.h"
#include "core/hash.h"
#include "core/precision.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimizer/rounding.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "optimizer/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE {
namespace {

// Converts between vectors of floats, which `Tag` describes, and 16-bit weights.
template <Precision kStorage, class Tag>
class Rounder {
 public:
  // Every 16-bit value is a float, so this is exact.
  static hn::Vec<Tag> Widen(const uint16_t* from) {
    const Bits stored = hn::PromoteTo(IntTag(), hn::LoadU(StoredTag(), from));
    if (kStorage == Precision::kBfloat16) return AsFloats(hn::ShiftLeft<16>(stored));
    const Bits half = hn::And(stored, All(0x7fff));
    const Bits rebias = hn::IfThenElse(hn::Lt(half, All(0x7c00)), All(kRebias), All(2 * kRebias));
    const Bits normal = hn::Add(hn::ShiftLeft<13>(half), rebias);
    const Bits subnormal = AsBits(hn::Mul(hn::ConvertTo(Tag(), half), hn::Set(Tag(), 0x1p-24F)));
    return AsFloats(hn::Or(hn::IfThenElse(hn::Lt(half, All(0x400)), subnormal, normal),
                           hn::ShiftLeft<16>(hn::Xor(stored, half))));
  }

  // Adds noise to the bits that are about to be cut off, so a value goes to each of its two
  // neighbours with a chance in proportion to its nearness. `column` is that of the first lane.
  static void Round(hn::Vec<Tag> values, uint64_t row_key, size_t column, uint16_t* to) {
    const Bits magnitude = hn::And(AsBits(values), All(0x7fffffff));
    const Bits noise = Noise(row_key, column);
    const Bits rounded = kStorage == Precision::kBfloat16 ? ToBfloat16(magnitude, noise)
                                                          : ToFloat16(magnitude, noise);
    const Bits sign = hn::And(hn::ShiftRight<16>(AsBits(values)), All(0x8000));
    hn::StoreU(hn::DemoteTo(StoredTag(), hn::Or(sign, rounded)), StoredTag(), to);
  }

 private:
  using IntTag = hn::RebindToSigned<Tag>;
  using StoredTag = hn::Rebind<uint16_t, Tag>;
  using Bits = hn::Vec<IntTag>;

  static constexpr int32_t kInfinity = 0x7f800000;
  static constexpr int32_t kRebias = (127 - 15) << 23;  // Between float32's and float16's exponent.

  static Bits All(int32_t value) { return hn::Set(IntTag(), value); }
  static Bits AsBits(hn::Vec<Tag> values) { return hn::BitCast(IntTag(), values); }
  static hn::Vec<Tag> AsFloats(Bits bits) { return hn::BitCast(Tag(), bits); }

  // 20 bits for each column. They decide what a log replays to, so a test pins them.
  static Bits Noise(uint64_t row_key, size_t column) {
    const hn::RebindToUnsigned<Tag> tag;
    const auto all = [&](uint64_t value) { return hn::Set(tag, static_cast<uint32_t>(value)); };
    auto x = hn::Mul(hn::Add(hn::Iota(tag, 0), all(row_key + column)), all(0x9e3779b1));
    x = hn::Mul(hn::Xor(hn::Xor(x, hn::ShiftRight<16>(x)), all(row_key >> 32)), all(0x85ebca6b));
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), all(0xc2b2ae35));
    return hn::BitCast(IntTag(), hn::ShiftRight<12>(x));
  }

  static Bits IfFinite(Bits magnitude, Bits rounded, int32_t infinity, int32_t nan) {
    return hn::IfThenElse(
        hn::Lt(magnitude, All(kInfinity)), rounded,
        hn::IfThenElse(hn::Eq(magnitude, All(kInfinity)), All(infinity), All(nan)));
  }

  static Bits ToBfloat16(Bits magnitude, Bits noise) {
    const Bits noisy = hn::Add(hn::Min(magnitude, All(0x7f7f0000)), hn::ShiftRight<4>(noise));
    return IfFinite(magnitude, hn::ShiftRight<16>(noisy), 0x7f80, 0x7fc0);
  }

  static Bits ToFloat16(Bits magnitude, Bits noise) {
    const Bits least_normal = All(kRebias + (1 << 23));
    const Bits rebiased = hn::Sub(hn::Min(magnitude, All(0x477fe000)), All(kRebias));
    const Bits normal = hn::ShiftRight<13>(hn::Add(rebiased, hn::ShiftRight<7>(noise)));
    // Subnormals are 2^-24 apart. This counts them, with 20 bits after the point.
    const Bits fixed = hn::ConvertTo(
        IntTag(), hn::Mul(AsFloats(hn::Min(magnitude, least_normal)), hn::Set(Tag(), 0x1p44F)));
    const Bits subnormal = hn::ShiftRight<20>(hn::Add(fixed, noise));
    return IfFinite(magnitude, hn::IfThenElse(hn::Lt(magnitude, least_normal), subnormal, normal),
                    0x7c00, 0x7e00);
  }
};

template <Precision kStorage, class Width>
HWY_FLATTEN void WidenEach(Width width, size_t row_floats, std::span<const float* const> rows,
                           float* out) {
  constexpr size_t kAhead = 32;
  constexpr size_t kMostPrefetched = 256;  // The hardware follows a longer row by itself.
  const size_t prefetched = std::min(row_floats * sizeof(float), kMostPrefetched);
  for (size_t i = 0; i < rows.size() + kAhead; ++i) {
    if (i < rows.size() && rows[i] != nullptr) PrefetchLines(rows[i], prefetched);
    if (i < kAhead || rows[i - kAhead] == nullptr) continue;
    const auto* const from = reinterpret_cast<const uint16_t*>(rows[i - kAhead]);
    float* const to = out + (i - kAhead) * width;
    CoverWithVectors(width, [&](auto tag, size_t at) {
      hn::StoreU(Rounder<kStorage, decltype(tag)>::Widen(from + at), tag, to + at);
    });
  }
}

template <Precision kStorage, class Width>
HWY_FLATTEN void RoundEach(const Rounding rounding, Width width, const float* weights,
                           std::span<float* const> rows) {
  for (size_t i = 0; i < rows.size(); ++i, weights += width) {
    const uint64_t row_key = Mix(rounding.key ^ HashId(rounding.ids[i]));
    auto* const to = reinterpret_cast<uint16_t*>(rows[i]);
    CoverWithVectors(width, [&](auto tag, size_t at) {
      Rounder<kStorage, decltype(tag)>::Round(hn::LoadU(tag, weights + at), row_key, at, to + at);
    });
  }
}

void WidenOnTarget(Precision storage, size_t width, size_t row_floats,
                   std::span<const float* const> rows, float* out) {
  WithWidth(width, [&](auto constant) {
    storage == Precision::kBfloat16
        ? WidenEach<Precision::kBfloat16>(constant, row_floats, rows, out)
        : WidenEach<Precision::kFloat16>(constant, row_floats, rows, out);
  });
}

void RoundOnTarget(const Rounding& rounding, size_t width, const float* weights,
                   std::span<float* const> rows) {
  WithWidth(width, [&](auto constant) {
    rounding.storage == Precision::kBfloat16
        ? RoundEach<Precision::kBfloat16>(rounding, constant, weights, rows)
        : RoundEach<Precision::kFloat16>(rounding, constant, weights, rows);
  });
}

}  // namespace
}  // namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep::optimizer::kernels {

HWY_EXPORT(WidenOnTarget);
HWY_EXPORT(RoundOnTarget);

void WidenRows(Precision storage, size_t width, size_t row_floats,
               std::span<const float* const> rows, float* out) {
  HWY_DYNAMIC_DISPATCH(WidenOnTarget)(storage, width, row_floats, rows, out);
}

void RoundRows(const Rounding& rounding, size_t width, const float* weights,
               std::span<float* const> rows) {
  HWY_DYNAMIC_DISPATCH(RoundOnTarget)(rounding, width, weights, rows);
}

}  // namespace tensorkeep::optimizer::kernels
#endif
