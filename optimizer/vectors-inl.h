// Cuts a block into vectors, so that a rule is only its formula; private to this folder. Highway
// includes this file once for each instruction set, and toggles its guard.
#if defined(TENSORKEEP_OPTIMIZER_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_OPTIMIZER_VECTORS_INL_H
#undef TENSORKEEP_OPTIMIZER_VECTORS_INL_H
#else
#define TENSORKEEP_OPTIMIZER_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/loops.h"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using hn::Add, hn::Div, hn::Max, hn::Min, hn::Mul, hn::Sqrt, hn::Sub;

inline constexpr size_t kMaxLanes = 16;

// Visits the vectors of at most kCap lanes that fit from `offset` on. Returns where they end.
template <size_t kCap, class Visit>
size_t VisitWhileFits(size_t width, size_t offset, const Visit& visit) {
  const hn::CappedTag<float, kCap> tag;
  const size_t end = width - (width % hn::Lanes(tag));
  for (; offset < end; offset += hn::Lanes(tag)) visit(tag, offset);
  return end;
}

// Calls visit(tag, offset) to cover `width` floats once, in order. The tail takes narrower vectors,
// so nothing past it is touched.
template <class Visit>
void CoverWithVectors(size_t width, const Visit& visit) {
  size_t done = VisitWhileFits<kMaxLanes>(width, 0, visit);
  if (done == width) return;
  if constexpr (HWY_LANES(float) > 8) done = VisitWhileFits<8>(width, done, visit);
  if constexpr (HWY_LANES(float) > 4) done = VisitWhileFits<4>(width, done, visit);
  if constexpr (HWY_LANES(float) > 1) VisitWhileFits<1>(width, done, visit);
}

// Calls visit(width), with a constant for the common narrow widths. Instruction sets older than
// AVX2 go without, as few servers run them and each width costs compile time.
template <class Visit>
void WithWidth(size_t width, const Visit& visit) {
  if constexpr ((HWY_TARGET & (HWY_SSE4 | HWY_EMU128 | HWY_SCALAR)) != 0) {
    visit(width);
  } else {
    base::WithConstantWidth(width, visit);
  }
}

// The part of one block that a rule steps.
struct Block {
  float* weights;
  float* state;
  const std::byte* gradient;
  size_t width;
  size_t plane_floats;
};

// An exponential moving average. The shares are rounded separately, since 1 - 0.999F is far from
// 0.001F.
struct Average {
  static Average WithDecay(double decay) {
    return {static_cast<float>(decay), static_cast<float>(1 - decay)};
  }

  float old_share;
  float new_share;
};

// One vector's worth of a block: the weights from `offset` on, with their gradient and state.
template <class Tag>
class Lanes {
 public:
  using Vector = hn::Vec<Tag>;

  Lanes(const Block& block, size_t offset) : block_(block), offset_(offset) {}

  size_t offset() const { return offset_; }

  static Vector Splat(float value) { return hn::Set(Tag(), value); }
  static Vector Load(const float* from) { return hn::LoadU(Tag(), from); }
  static void Store(float* to, Vector value) { hn::StoreU(value, Tag(), to); }

  Vector Weight() const { return Load(block_.weights + offset_); }
  void SetWeight(Vector value) const { Store(block_.weights + offset_, value); }
  Vector State(size_t index) const { return Load(Plane(index)); }
  void SetState(size_t index, Vector value) const { Store(Plane(index), value); }

  Vector Gradient() const { return LoadFromBytes(block_.gradient + offset_ * sizeof(float)); }
  // The gradient plus `decay` times the weight.
  Vector Gradient(float decay) const { return Add(Gradient(), Mul(Splat(decay), Weight())); }

  void Descend(float rate, Vector direction) const {
    SetWeight(Sub(Weight(), Mul(Splat(rate), direction)));
  }

  // Sets a state to old_share * state + added, and returns it.
  Vector Accumulate(size_t index, float old_share, Vector added) const {
    const Vector sum = Add(Mul(Splat(old_share), State(index)), added);
    SetState(index, sum);
    return sum;
  }

  Vector UpdateAverage(size_t index, Average average, Vector sample) const {
    return Accumulate(index, average.old_share, Mul(Splat(average.new_share), sample));
  }

 private:
  float* Plane(size_t plane) const { return block_.state + plane * block_.plane_floats + offset_; }

  // A float* may not be misaligned, even for an unaligned load.
  static Vector LoadFromBytes(const std::byte* from) {
#if HWY_TARGET == HWY_SCALAR
    float value = 0;
    std::memcpy(&value, from, sizeof value);
    return Splat(value);
#else
    const hn::Repartition<uint8_t, Tag> bytes;
    return hn::BitCast(Tag(), hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
#endif
  }

  Block block_;
  size_t offset_;
};

// Calls visit(lanes) for each vector of a block, in order.
template <class Visit>
void ForEachVector(const Block& block, const Visit& visit) {
  CoverWithVectors(block.width,
                   [&](auto tag, size_t offset) { visit(Lanes<decltype(tag)>(block, offset)); });
}

}  // namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
