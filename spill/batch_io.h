#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "tensorkeep/status.h"

namespace tensorkeep::spill {

// Gives the kernel many reads or writes at once, through Linux AIO: containers' default filters
// forbid io_uring. Thread-safe.
class BatchIo {
 public:
  static constexpr size_t kMostTransfers = 64;

  struct Transfer {
    uint64_t offset = 0;
    std::span<char> bytes;
  };

  BatchIo() = default;
  BatchIo(const BatchIo&) = delete;
  BatchIo& operator=(const BatchIo&) = delete;
  ~BatchIo();

  // Each returns when all of its transfers have ended.
  absl::Status Read(int file, std::span<const Transfer> transfers);
  absl::Status Write(int file, std::span<const Transfer> transfers);

 private:
  absl::Status Run(int file, uint16_t operation, std::span<const Transfer> transfers);
  absl::StatusOr<uint64_t> TakeContext();

  base::Mutex mutex_;
  // Ending one takes the kernel tens of milliseconds, so they are kept.
  std::vector<uint64_t> idle_contexts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::spill
