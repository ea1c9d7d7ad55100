// Highway compiles this file once for each instruction set. All of them give the same bits, because
// the kernels use only correctly rounded operations, fuse none, and sum in one fixed order.

#include "optimizer/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/loops.h"
#include "core/floats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimizer/kernels.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "optimizer/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE {
namespace {

using hn::Add, hn::Div, hn::Max, hn::Min, hn::Mul, hn::Sqrt, hn::Sub;

struct Block {
  float* weights;
  float* state;
  const std::byte* gradient;
  size_t width;
  size_t plane_floats;
  float weight_decay;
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

  Vector Gradient() const {
    return Add(LoadFromBytes(block_.gradient + offset_ * sizeof(float)),
               Mul(Splat(block_.weight_decay), Weight()));
  }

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

template <class Visit>
void ForEachVector(const Block& block, const Visit& visit) {
  CoverWithVectors(block.width,
                   [&](auto tag, size_t offset) { visit(Lanes<decltype(tag)>(block, offset)); });
}

void Step(const Sgd& rule, const Block& block) {
  ForEachVector(block, [&](auto at) { at.Descend(rule.rate, at.Gradient()); });
}

void Step(const Momentum& rule, const Block& block) {
  ForEachVector(block, [&](auto at) {
    const auto g = at.Gradient();
    const auto velocity = at.Accumulate(0, rule.momentum, Mul(at.Splat(rule.gradient_share), g));
    at.Descend(rule.rate,
               rule.nesterov ? Add(g, Mul(at.Splat(rule.momentum), velocity)) : velocity);
  });
}

void Step(const Adagrad& rule, const Block& block) {
  ForEachVector(block, [&](auto at) {
    const auto g = at.Gradient();
    const auto sum = at.Accumulate(0, 1, Mul(g, g));
    at.Descend(rule.rate, Div(g, Add(Sqrt(sum), at.Splat(rule.epsilon))));
  });
}

// Element i goes to partial sum i mod kMaxLanes, whatever the width of the vectors.
float MeanSquareOfGradient(const Block& row) {
  std::array<float, kMaxLanes> sums{};
  ForEachVector(row, [&](auto at) {
    const auto g = at.Gradient();
    float* sum = &sums[at.offset() % kMaxLanes];
    at.Store(sum, Add(at.Load(sum), Mul(g, g)));
  });
  static_assert(kMaxLanes == 16);
  const hn::CappedTag<float, 4> tag;
  for (size_t i = 0; i < 4; i += hn::Lanes(tag)) {
    const auto from = [&](size_t offset) { return hn::LoadU(tag, &sums[i + offset]); };
    hn::StoreU(Add(Add(from(0), from(8)), Add(from(4), from(12))), tag, &sums[i]);
  }
  return ((sums[0] + sums[2]) + (sums[1] + sums[3])) / static_cast<float>(row.width);
}

void StepRow(const RowwiseAdagrad& rule, const Block& row) {
  *row.state += MeanSquareOfGradient(row);
  const float divisor = std::sqrt(*row.state) + rule.epsilon;
  ForEachVector(row,
                [&](auto at) { at.Descend(rule.rate, Div(at.Gradient(), at.Splat(divisor))); });
}

void Step(const RowwiseAdagrad& rule, const Block& block) {
  if (block.width == rule.row_length) return StepRow(rule, block);  // The width may be a constant.
  Block row = block;
  row.width = rule.row_length;
  for (size_t first = 0; first < block.width; first += rule.row_length, ++row.state) {
    row.weights = block.weights + first;
    row.gradient = block.gradient + first * sizeof(float);
    StepRow(rule, row);
  }
}

void Step(const Rmsprop& rule, const Block& block) {
  ForEachVector(block, [&](auto at) {
    const auto g = at.Gradient();
    auto spread = at.UpdateAverage(0, rule.average, Mul(g, g));
    if (rule.centered) {
      // Rounding can take the variance of a steady gradient below zero.
      const auto mean = at.UpdateAverage(1, rule.average, g);
      spread = Max(Sub(spread, Mul(mean, mean)), at.Splat(0));
    }
    auto step = Div(g, Add(Sqrt(spread), at.Splat(rule.epsilon)));
    if (rule.has_momentum) step = at.Accumulate(rule.centered ? 2 : 1, rule.momentum, step);
    at.Descend(rule.rate, step);
  });
}

void Step(const Adam& rule, const Block& block) {
  ForEachVector(block, [&](auto at) {
    const auto g = at.Gradient();
    const auto decayed = Mul(at.Splat(rule.weight_share), at.Weight());
    const auto mean = at.UpdateAverage(0, rule.mean, g);
    auto square = at.UpdateAverage(1, rule.mean_square, Mul(g, g));
    if (rule.amsgrad) {
      square = Max(square, at.State(2));
      at.SetState(2, square);
    }
    const auto step = Div(mean, Add(Sqrt(square), at.Splat(rule.epsilon)));
    at.SetWeight(Sub(decayed, Mul(at.Splat(rule.rate), step)));
  });
}

void Step(const Ftrl& rule, const Block& block) {
  ForEachVector(block, [&](auto at) {
    const auto g = at.Gradient();
    const auto old_root = Sqrt(at.State(0));
    const auto root = Sqrt(at.Accumulate(0, 1, Mul(g, g)));
    const auto pull = Mul(Sub(root, old_root), at.Weight());
    const auto z = at.Accumulate(1, 1, Sub(Mul(at.Splat(rule.rate), g), pull));
    const auto penalty = Min(Max(z, at.Splat(-rule.l1)), at.Splat(rule.l1));
    // Adding zero turns -0 into 0: instruction sets disagree on which of the two is larger.
    const auto excess = Add(Sub(penalty, z), at.Splat(0));
    at.SetWeight(Div(excess, Add(root, at.Splat(rule.beta_plus_l2))));
  });
}

// The arguments are copies, so the compiler knows that no store to a block changes them.
template <class Formula, class Width>
HWY_FLATTEN void StepEachBlock(const Formula rule, const Batch batch, const Width width) {
  // Enough misses in flight to hide the memory's latency. The CPU's own prefetcher takes over in a
  // block longer than the window, and follows the gradients, which lie in order.
  constexpr size_t kWindowBytes = 4096;
  constexpr size_t kMostBlocksAhead = 32;
  const size_t block_bytes = std::min(batch.block_floats * sizeof(float), kWindowBytes);
  const size_t ahead = std::min(kWindowBytes / block_bytes, kMostBlocksAhead);

  const size_t count = batch.blocks.size();
  for (size_t i = 0; i < count + ahead; ++i) {
    if (i < count) PrefetchLines(batch.blocks[i], block_bytes);
    if (i < ahead) continue;
    const size_t at = i - ahead;
    Step(rule, {batch.blocks[at], batch.states[at] + batch.state_offset, batch.gradients[at], width,
                batch.plane_floats, batch.weight_decay});
  }
}

void ApplyOnTarget(const Rule& rule, const Batch& batch) {
  base::WithConstantWidth(batch.width, [&](auto width) {
    std::visit([&](const auto& formula) { StepEachBlock(formula, batch, width); }, rule);
  });
}

}  // namespace
}  // namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep::optimizer::kernels {

HWY_EXPORT(ApplyOnTarget);

void Apply(const Rule& rule, const Batch& batch) {
  HWY_DYNAMIC_DISPATCH(ApplyOnTarget)(rule, batch);
}

}  // namespace tensorkeep::optimizer::kernels
#endif
