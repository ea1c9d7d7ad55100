#pragma once

#include <memory>
#include <optional>

#include "checkpoint/log/format.h"

// A log's `length` file says how far its acknowledged records reach. A segment cannot say that of
// itself, since one that has been cut short looks like one whose last write was torn.
namespace tensorkeep::checkpoint {

// The log has at least the records before this position. Empty if the file says nothing.
absl::StatusOr<std::optional<LogPosition>> ReadLogLength(const LogPlace& place);

// Never syncs, and no failure of it stops the log: an older length is still a true lower bound.
// Not thread-safe.
class LogLengthWriter {
 public:
  // Starts the file afresh, at `end`.
  void Restart(const LogPlace& place, LogPosition end);
  void Note(LogPosition end);

 private:
  std::unique_ptr<AppendableFile> file_;  // Null if it could not be made.
  uint64_t size_ = 0;
};

}  // namespace tensorkeep::checkpoint
