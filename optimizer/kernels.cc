// The loop that takes a rule over a batch. Highway compiles this file once for each instruction
// set.

#include "optimizer/kernels.h"

#include <algorithm>

#include "core/floats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimizer/kernels.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "optimizer/rules-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE {
namespace {

// The arguments are copies, so the compiler knows that no store to a block changes them.
template <class Rule, class Width>
HWY_FLATTEN void StepEachBlock(const Rule rule, const Batch batch, const Width width) {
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
    rule.Step({batch.blocks[at], batch.states[at] + batch.state_offset, batch.gradients[at], width,
               batch.plane_floats});
  }
}

void ApplyOnTarget(const StepInfo& step, const Batch& batch) {
  WithRule(step, [&](const auto& rule) {
    WithWidth(batch.width, [&](auto width) { StepEachBlock(rule, batch, width); });
  });
}

StateShape StateOnTarget(const OptimizerSpec& spec) {
  StateShape shape;
  WithRule({spec}, [&](const auto& rule) { shape = rule.state; });
  return shape;
}

}  // namespace
}  // namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep::optimizer::kernels {

HWY_EXPORT(ApplyOnTarget);
HWY_EXPORT(StateOnTarget);

void Apply(const StepInfo& step, const Batch& batch) {
  HWY_DYNAMIC_DISPATCH(ApplyOnTarget)(step, batch);
}

StateShape StateOf(const OptimizerSpec& spec) { return HWY_DYNAMIC_DISPATCH(StateOnTarget)(spec); }

}  // namespace tensorkeep::optimizer::kernels
#endif
