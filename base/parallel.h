#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <atomic>
#include <cstddef>

namespace tensorkeep::base {

// Cuts [0, size) into runs of at most `grain` and calls body(begin, end) for each, on TBB's threads
// and this one.
void ParallelFor(size_t size, size_t grain, absl::FunctionRef<void(size_t, size_t)> body);

// Divide bytes that are only copied by this for ForEachTensor, whose bytes each cost a lookup.
inline constexpr size_t kCopiesPerLookup = 8;

// Calls body(i) for each i below `count`: in parallel, if they have enough `bytes` to work on to be
// worth waking a thread. The body may call ParallelFor.
inline void ForEachTensor(size_t count, size_t bytes, absl::FunctionRef<void(size_t)> body) {
  constexpr size_t kWorthAThread = 64 << 10;
  ParallelFor(count, bytes < kWorthAThread ? count : 1, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) body(i);
  });
}

// ParallelFor over `count` items that each move `bytes_each`, in runs that are worth a thread.
inline void ForEachShare(size_t count, size_t bytes_each,
                         absl::FunctionRef<void(size_t, size_t)> body) {
  constexpr size_t kShareBytes = 256 << 10;
  ParallelFor(count, std::max<size_t>(1, kShareBytes / std::max<size_t>(1, bytes_each)), body);
}

// ForEachShare, which also says whether the body returned true each time.
inline bool AllShares(size_t count, size_t bytes_each,
                      absl::FunctionRef<bool(size_t, size_t)> body) {
  std::atomic<bool> all = true;
  ForEachShare(count, bytes_each, [&](size_t begin, size_t end) {
    if (!body(begin, end)) all = false;
  });
  return all;
}

}  // namespace tensorkeep::base
