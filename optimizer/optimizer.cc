#include "optimizer/optimizer.h"

#include <algorithm>
#include <vector>

#include "core/floats.h"
#include "core/hash.h"
#include "optimizer/kernels.h"

namespace tensorkeep::optimizer {
namespace {

// FTRL computes each weight afresh from its state, which would move it even at a rate of zero.
bool ChangesNothing(const OptimizerSpec& spec, Optimizer::Step step) {
  return spec.kind == OptimizerKind::kFtrl && step.learning_rate == 0;
}

// Three tight passes, over chunks that stay in the cache, are faster than one long chain for
// each row.
void ApplyAndRound(const kernels::StepInfo& step, const kernels::Batch& all,
                   const Rounding& rounding) {
  constexpr size_t kChunkFloats = 4096;
  constexpr size_t kMostRows = 256;
  const size_t chunk = std::min({1 + (kChunkFloats / all.width), kMostRows, all.blocks.size()});
  FloatBuffer widened(chunk * all.width);
  std::vector<float*> copies(chunk);
  for (size_t i = 0; i < chunk; ++i) copies[i] = widened.data() + (i * all.width);
  kernels::Batch batch = all;
  batch.block_floats = 1;
  for (size_t first = 0; first < all.blocks.size(); first += chunk) {
    const size_t count = std::min(chunk, all.blocks.size() - first);
    const std::span<float* const> rows = all.blocks.subspan(first, count);
    batch.blocks = std::span(copies).first(count);
    batch.states = rows;
    batch.gradients = all.gradients.subspan(first, count);
    kernels::WidenRows(rounding.storage, all.width, all.block_floats, rows, widened.data());
    kernels::Apply(step, batch);
    kernels::RoundRows({rounding.storage, rounding.key, rounding.ids.subspan(first, count)},
                       all.width, widened.data(), rows);
  }
}

}  // namespace

Optimizer::Optimizer(const OptimizerSpec& spec, bool is_table, size_t row_length)
    : spec_(spec), is_table_(is_table), row_length_(row_length) {
  const kernels::StateShape state = kernels::StateOf(spec);
  planes_ = state.planes;
  rowwise_ = state.rowwise;
}

Optimizer Optimizer::ForTable(const OptimizerSpec& spec) { return {spec, /*is_table=*/true, 0}; }

Optimizer Optimizer::ForDense(const OptimizerSpec& spec, size_t row_length) {
  return {spec, /*is_table=*/false, row_length};
}

size_t Optimizer::StateFloats(size_t width) const {
  return rowwise_ ? width / RowLength(width) : planes_ * width;
}

void Optimizer::InitializeState(float* block, size_t width) const {
  // A rule that takes an initial accumulator keeps its accumulators first; for the rest it is zero.
  const std::span state(block + width, StateFloats(width));
  const size_t accumulators = std::min(width, state.size());
  std::ranges::fill(state.first(accumulators), static_cast<float>(spec_.initial_accumulator));
  std::ranges::fill(state.subspan(accumulators), 0.0F);
}

void Optimizer::Apply(Step step, size_t width, std::span<float* const> blocks,
                      std::span<const std::byte* const> gradients, const Rounding& rounding) const {
  if (ChangesNothing(spec_, step)) return;
  const size_t weight_floats = WeightFloats(rounding.storage, width);
  const kernels::StepInfo info{spec_, step.count, step.learning_rate, is_table_, RowLength(width)};
  const kernels::Batch batch = {
      .width = width,
      .state_offset = weight_floats,
      .plane_floats = width,
      .block_floats = weight_floats + StateFloats(width),
      .blocks = blocks,
      .states = blocks,
      .gradients = gradients,
  };
  if (rounding.storage == Precision::kFloat32) return kernels::Apply(info, batch);
  ApplyAndRound(info, batch,
                {rounding.storage, HashCombine(rounding.key, step.count), rounding.ids});
}

void Optimizer::ApplyInPieces(Step step, size_t width, float* block,
                              const base::Bytes& gradient) const {
  if (ChangesNothing(spec_, step)) return;
  const kernels::StepInfo info{spec_, step.count, step.learning_rate, is_table_, RowLength(width)};
  const size_t sharing_state = rowwise_ ? RowLength(width) : 1;
  base::BytesReader reader(gradient);
  std::vector<std::byte> scratch;
  for (size_t first = 0; first < width;) {
    const size_t whole = reader.Contiguous().size() / sizeof(float) / sharing_state;
    const size_t count = std::max<size_t>(whole, 1) * sharing_state;
    float* const weights = block + first;
    const std::byte* const values = reader.View(count * sizeof(float), scratch);
    kernels::Apply(info, {.width = count,
                          .state_offset = width - first + (first / sharing_state),
                          .plane_floats = width,
                          .block_floats = 1,
                          .blocks = {&weights, 1},
                          .states = {&weights, 1},
                          .gradients = {&values, 1}});
    first += count;
  }
}

}  // namespace tensorkeep::optimizer
