#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>

namespace tensorkeep {

// Cuts [0, size) into runs of at most `grain` and calls body(begin, end) for each, on TBB's threads
// and this one.
void ParallelFor(size_t size, size_t grain, absl::FunctionRef<void(size_t, size_t)> body);

// Calls body(i) for each i below `count`: in parallel, if they have enough `bytes` to work on to be
// worth waking a thread. The body may call ParallelFor.
inline void ForEachTensor(size_t count, size_t bytes, absl::FunctionRef<void(size_t)> body) {
  constexpr size_t kWorthAThread = 64 << 10;
  ParallelFor(count, bytes < kWorthAThread ? count : 1, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) body(i);
  });
}

}  // namespace tensorkeep
