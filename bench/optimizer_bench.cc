#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <random>
#include <vector>

#include "optimizer/optimizer.h"

namespace tensorkeep::bench {
namespace {

// Initialized blocks, on huge pages as a shard's are.
class Blocks {
 public:
  Blocks(const optimizer::Optimizer& optimizer, size_t width, size_t count) : pointers_(count) {
    constexpr size_t kHugePage = size_t{2} << 20;
    const size_t stride = width + optimizer.StateFloats(width);
    const size_t bytes = (count * stride * sizeof(float) / kHugePage + 1) * kHugePage;
    memory_.reset(static_cast<float*>(std::aligned_alloc(kHugePage, bytes)));
    madvise(memory_.get(), bytes, MADV_HUGEPAGE);
    for (size_t i = 0; i < count; ++i) {
      pointers_[i] = memory_.get() + i * stride;
      std::fill_n(pointers_[i], width, 0.0F);
      optimizer.InitializeState(pointers_[i], width);
    }
  }

  std::span<float*> pointers() { return pointers_; }

 private:
  std::unique_ptr<float, decltype(&std::free)> memory_{nullptr, &std::free};
  std::vector<float*> pointers_;
};

// Each iteration steps the next `batch` of `blocks`, going round. Gradients are all positive.
void StepBatches(benchmark::State& state, const optimizer::Optimizer& optimizer, size_t width,
                 std::span<float* const> blocks, size_t batch) {
  const std::vector<float> values(batch * width, 0.01F);
  std::vector<const std::byte*> gradients(batch);
  for (size_t i = 0; i < batch; ++i) {
    gradients[i] = reinterpret_cast<const std::byte*>(&values[i * width]);
  }
  int64_t count = 0;
  size_t first = 0;
  for ([[maybe_unused]] auto iteration : state) {
    optimizer.Apply({++count, 0.01}, width, blocks.subspan(first, batch), gradients);
    first = (first + batch) % blocks.size();
  }
  const float weight = blocks[0][width - 1];
  if (!std::isfinite(weight) || weight >= 0) state.SkipWithError("the weights did not descend");
}

// One step of a tensor of 16 Mi weights.
void DenseStep(benchmark::State& state) {
  constexpr size_t kSliceWidth = 65536;
  constexpr size_t kSlices = 256;
  const auto kind = static_cast<OptimizerKind>(state.range(0));
  const optimizer::Optimizer optimizer =
      optimizer::Optimizer::ForDense(DefaultOptimizer(kind), 256);
  Blocks slices(optimizer, kSliceWidth, kSlices);
  StepBatches(state, optimizer, kSliceWidth, slices.pointers(), kSlices);
  state.SetLabel(OptimizerName(kind));
}

// One step of 32,768 rows scattered over a table of 4 Mi.
void TableStep(benchmark::State& state) {
  const auto kind = static_cast<OptimizerKind>(state.range(0));
  const auto width = static_cast<size_t>(state.range(1));
  const optimizer::Optimizer optimizer = optimizer::Optimizer::ForTable(DefaultOptimizer(kind));
  Blocks rows(optimizer, width, size_t{4} << 20);
  std::ranges::shuffle(rows.pointers(), std::mt19937_64(1));
  StepBatches(state, optimizer, width, rows.pointers(), 32768);
  state.SetLabel(OptimizerName(kind));
}

std::vector<int64_t> EveryKind() {
  std::vector<int64_t> kinds;
  for (const OptimizerKind kind : AllOptimizerKinds()) kinds.push_back(static_cast<int64_t>(kind));
  return kinds;
}

// Fixed counts, because each trial to choose one would fill the memory again.
BENCHMARK(DenseStep)
    ->ArgsProduct({EveryKind()})
    ->ArgName("rule")
    ->Iterations(20)
    ->Unit(benchmark::kMillisecond);
BENCHMARK(TableStep)
    ->ArgsProduct({EveryKind(), {1, 16}})
    ->ArgNames({"rule", "width"})
    ->Iterations(512)
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tensorkeep::bench
