#include "core/parallel.h"

#include <tbb/parallel_for.h>

#include <algorithm>

#include "core/sanitizer.h"

namespace tensorkeep {

void ParallelFor(size_t size, size_t grain, absl::FunctionRef<void(size_t, size_t)> body) {
  if (size <= grain) {
    if (size > 0) body(0, size);
    return;
  }
  const void* const started = &size;
  const void* const ended = &grain;
  AnnotateHandOff(started);
  tbb::parallel_for(
      size_t{0}, size, grain,
      [&](size_t begin) {
        AnnotateTakeOver(started);
        body(begin, std::min(size, begin + grain));
        AnnotateHandOff(ended);
      },
      tbb::simple_partitioner());
  AnnotateTakeOver(ended);
}

}  // namespace tensorkeep
