#include "checkpoint/log/length.h"

#include <vector>

#include "core/hash.h"

namespace tensorkeep::checkpoint {
namespace {

struct LengthEntry {
  LogPosition end;
  uint64_t checksum = 0;
};

// The file starts afresh at this size.
constexpr uint64_t kMostLengthBytes = 1 << 20;

uint64_t ChecksumOf(LogPosition end) { return HashBytes(std::as_bytes(std::span(&end, 1))); }

}  // namespace

absl::StatusOr<std::optional<LogPosition>> ReadLogLength(const LogPlace& place) {
  absl::StatusOr<std::string> contents = ReadFile(place.fs(), place.LengthPath());
  if (absl::IsNotFound(contents.status())) return std::nullopt;
  TK_RETURN_IF_ERROR(contents.status());
  std::optional<LogPosition> length;
  for (const LengthEntry& entry : base::Bytes(*std::move(contents)).ToVector<LengthEntry>()) {
    if (entry.checksum == ChecksumOf(entry.end)) length = entry.end;
  }
  return length;
}

void LogLengthWriter::Restart(const LogPlace& place, LogPosition end) {
  file_ = place.fs().OpenToAppend(place.LengthPath()).value_or(nullptr);
  size_ = kMostLengthBytes;
  Note(end);
}

void LogLengthWriter::Note(LogPosition end) {
  if (!file_) return;
  if (size_ + sizeof(LengthEntry) > kMostLengthBytes) {
    if (!file_->Truncate(0).ok()) return;
    size_ = 0;
  }
  // After part of an entry, the next would be out of line.
  const bool whole =
      file_->Append(base::Bytes::Own(std::vector{LengthEntry{end, ChecksumOf(end)}})).ok();
  size_ = whole ? size_ + sizeof(LengthEntry) : kMostLengthBytes;
}

}  // namespace tensorkeep::checkpoint
