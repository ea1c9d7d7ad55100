#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/log/format.h"

namespace tensorkeep::checkpoint {

// Reads the records in one file of a log, up to the size that it had when it was opened. It finds
// what is unsound, and leaves what that means to LogReader. Not thread-safe.
class LogSegment {
 public:
  // Where the changes begin.
  static constexpr uint64_t kFirstOffset = kRecordHeaderBytes + sizeof(SegmentStart);

  // DATA_LOSS if the file is missing, or does not start as this segment of this log.
  static absl::StatusOr<LogSegment> Open(const LogPlace& place, uint64_t number);

  uint64_t number() const { return number_; }
  uint64_t size() const { return size_; }
  uint64_t previous_size() const { return previous_size_; }
  Version first_version() const { return first_version_; }

  // Empty if no sound header is there, or if its payload goes past the end.
  absl::StatusOr<std::optional<RecordHeader>> HeaderAt(uint64_t offset);
  // Empty if it does not match its checksum.
  absl::StatusOr<std::optional<base::Bytes>> PayloadAt(uint64_t offset, const RecordHeader& header);

  // What is at an offset where no sound record is.
  enum class Flaw : uint8_t {
    kUnfinished,  // The start of a record, or bytes that never were one, and nothing after.
    kSpoiled,     // A last record that has all its bytes.
    kFollowed,    // Something that a sound header comes after.
  };
  absl::StatusOr<Flaw> Diagnose(uint64_t offset);

  absl::Status Damaged(uint64_t offset, const std::string& how) const;

 private:
  LogSegment(std::filesystem::path path, uint64_t number, uint64_t size,
             std::unique_ptr<ReadableFile> file);

  absl::Status ReadStart(const LogPlace& place);
  // Fewer bytes if the file ends first. Reads at least `ahead` when it has to read.
  absl::StatusOr<base::Bytes> Read(uint64_t offset, uint64_t size, uint64_t ahead);
  // Keeps the disk busy ahead of `offset`, and the page cache free behind it.
  void ReadAhead(uint64_t offset);
  // Sound or not. Empty if the file ends first.
  absl::StatusOr<std::optional<RecordHeader>> RawHeaderAt(uint64_t offset);
  absl::StatusOr<bool> HasHeaderFrom(uint64_t offset);

  std::filesystem::path path_;
  uint64_t number_;
  uint64_t size_;
  std::unique_ptr<ReadableFile> file_;
  uint64_t previous_size_ = 0;
  Version first_version_ = 0;

  base::Bytes window_;  // What was read last.
  uint64_t window_offset_ = 0;
  uint64_t prefetched_ = 0;
};

}  // namespace tensorkeep::checkpoint
