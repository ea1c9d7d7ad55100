#pragma once

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "base/system.h"
#include "checkpoint/blocks/block.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// How many threads save and load. They block on disks and locks, so they are not TBB's.
inline size_t IoThreadCount() { return std::min<size_t>(base::UsableCpuCount(), 8); }

// Cuts `range` into about `count` runs.
inline std::vector<checkpoint::PartitionRange> Split(checkpoint::PartitionRange range,
                                                     size_t count) {
  const int32_t size = range.end - range.begin;
  const auto runs = static_cast<int32_t>(std::clamp<size_t>(count, 1, size));
  std::vector<checkpoint::PartitionRange> split;
  split.reserve(runs);
  for (int32_t i = 0; i < runs; ++i) {
    split.push_back({range.begin + (size * i / runs), range.begin + (size * (i + 1) / runs)});
  }
  return split;
}

// Calls work(range) for each, in order but on several threads, until one fails.
template <class Work>
absl::Status ForEachRange(const std::vector<checkpoint::PartitionRange>& ranges, const Work& work) {
  std::vector<absl::Status> outcomes(std::min(IoThreadCount(), ranges.size()));
  std::atomic<size_t> next = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(outcomes.size());
    for (absl::Status& outcome : outcomes) {
      threads.emplace_back([&] {
        for (size_t i = next++; i < ranges.size(); i = next++) {
          outcome = work(ranges[i]);
          if (!outcome.ok()) next = ranges.size();
        }
      });
    }
  }
  for (const absl::Status& outcome : outcomes) TK_RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

}  // namespace tensorkeep::ps
