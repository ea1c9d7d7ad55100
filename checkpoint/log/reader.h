#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "checkpoint/log/format.h"
#include "checkpoint/log/record.h"
#include "checkpoint/log/segment.h"

namespace tensorkeep::checkpoint {

struct LogEntry {
  LogRecord record;
  Version version = 0;  // The shard's, once the record has been applied.
  LogPosition position;
  uint64_t bytes = 0;
};

// Reads a shard's log. It takes no lock and writes nothing, so it works beside a running shard.
// DATA_LOSS, naming the file and the offset, means that the log has lost something, and nothing
// else does. A newer format is FAILED_PRECONDITION. Not thread-safe.
class LogReader {
 public:
  // Reads the head and the length, and lists the segments.
  static absl::StatusOr<LogReader> Open(const LogPlace& place);

  const LogPlace& place() const { return place_; }
  const LogHead& head() const { return head_; }

  // DATA_LOSS if records may have gone with a machine's page cache. What is left is still a true
  // start of the log.
  absl::Status CheckComplete() const;

  // DATA_LOSS unless the segments from this one to the last all exist.
  absl::Status CheckReaches(uint64_t segment) const;

  // The version of the last whole record. Reads only the headers in the last segment.
  absl::StatusOr<Version> LastVersion() const;

  // Moves to the start of a segment. Next() needs a position.
  absl::Status Seek(uint64_t segment);

  // Empty at the end of the log, or at a torn tail.
  absl::StatusOr<std::optional<LogEntry>> Next();

  // After the last record that was read.
  LogPosition position() const { return position_; }

 private:
  LogReader(LogPlace place, LogHead head, std::optional<LogPosition> length,
            std::vector<uint64_t> segments);

  bool MachineMayHaveCrashed() const { return !head_.closed_at && head_.boot != place_.boot; }
  uint64_t last_segment() const { return segments_.back(); }

  absl::Status Enter(LogSegment segment);
  // OK if the log may end at the present position, where no sound change is.
  absl::Status CheckTail(LogSegment& segment, bool at_end_marker) const;

  LogPlace place_;
  LogHead head_;
  std::optional<LogPosition> length_;  // What the log's `length` file says.
  std::vector<uint64_t> segments_;     // Never empty.

  LogPosition position_;
  std::optional<LogSegment> segment_;
  std::optional<LogSegment> next_segment_;
  std::optional<uint64_t> known_end_;  // Of `segment_`, unless it is the last of an open log.
};

}  // namespace tensorkeep::checkpoint
