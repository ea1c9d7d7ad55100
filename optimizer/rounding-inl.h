// Vectors of weights to and from 16 bits; private to this folder. Highway includes this file once
// for each instruction set, and toggles its guard.
#if defined(TENSORKEEP_OPTIMIZER_ROUNDING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_OPTIMIZER_ROUNDING_INL_H
#undef TENSORKEEP_OPTIMIZER_ROUNDING_INL_H
#else
#define TENSORKEEP_OPTIMIZER_ROUNDING_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#include "core/precision.h"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// `Tag` is of floats.
template <class Tag>
class Rounder {
 public:
  // Exact.
  static hn::Vec<Tag> Widen(Precision storage, const uint16_t* from) {
    const Bits stored = hn::PromoteTo(IntTag(), hn::LoadU(StoredTag(), from));
    if (storage == Precision::kBfloat16) return AsFloats(hn::ShiftLeft<16>(stored));
    const Bits half = hn::And(stored, All(0x7fff));
    const Bits rebias = hn::IfThenElse(hn::Lt(half, All(0x7c00)), All(kRebias), All(2 * kRebias));
    const Bits normal = hn::Add(hn::ShiftLeft<13>(half), rebias);
    const Bits subnormal = AsBits(hn::Mul(hn::ConvertTo(Tag(), half), hn::Set(Tag(), 0x1p-24F)));
    return AsFloats(hn::Or(hn::IfThenElse(hn::Lt(half, All(0x400)), subnormal, normal),
                           hn::ShiftLeft<16>(hn::Xor(stored, half))));
  }

  // Adds noise to the bits that are about to be cut off, so a value goes to each of its two
  // neighbours with a chance in proportion to its nearness. `column` is that of the first lane.
  static void Round(Precision storage, hn::Vec<Tag> values, uint64_t row_key, size_t column,
                    uint16_t* to) {
    const Bits magnitude = hn::And(AsBits(values), All(0x7fffffff));
    const Bits noise = Noise(row_key, column);
    const Bits rounded = storage == Precision::kBfloat16 ? ToBfloat16(magnitude, noise)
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

}  // namespace tensorkeep::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
