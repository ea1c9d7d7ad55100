#pragma once

#include <cstdint>
#include <functional>

#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// Told about once a megabyte how far a long read has come, on the calling thread. Returning false
// ends the work with CANCELLED. May be empty.
using ReadProgress = std::function<bool(uint64_t bytes_done, uint64_t bytes_total)>;

// Counts bytes for a ReadProgress.
class ReadMeter {
 public:
  ReadMeter(const ReadProgress& progress, uint64_t total) : progress_(progress), total_(total) {}

  absl::Status Add(uint64_t bytes) {
    done_ += bytes;
    return done_ < next_report_ || done_ >= total_ ? absl::OkStatus() : Report(done_);
  }

  absl::Status Finish() { return Report(total_); }

 private:
  static constexpr uint64_t kReportBytes = 1 << 20;

  absl::Status Report(uint64_t done) {
    next_report_ = done + kReportBytes;
    if (!progress_ || progress_(done, total_)) return absl::OkStatus();
    return absl::CancelledError("interrupted");
  }

  const ReadProgress& progress_;
  const uint64_t total_;
  uint64_t done_ = 0;
  uint64_t next_report_ = 0;
};

}  // namespace tensorkeep::checkpoint
