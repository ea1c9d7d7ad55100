#include "base/parallel.h"

#include <tbb/global_control.h>
#include <tbb/parallel_for.h>

#include <algorithm>

#include "base/sanitizer.h"
#include "base/system.h"

namespace tensorkeep::base {

void ParallelFor(size_t size, size_t grain, absl::FunctionRef<void(size_t, size_t)> body) {
  if (size <= grain) {
    if (size > 0) body(0, size);
    return;
  }
  // TBB goes by the cores, and more threads than a quota allows get the whole process throttled.
  static const tbb::global_control kLimit(tbb::global_control::max_allowed_parallelism,
                                          UsableCpuCount());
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

}  // namespace tensorkeep::base
