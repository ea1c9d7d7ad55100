#include "checkpoint/log/reader.h"

#include <algorithm>
#include <utility>

#include "checkpoint/log/format.h"
#include "core/cluster.h"

namespace tensorkeep::checkpoint {
namespace {

absl::Status MissingSegment(const LogPlace& place, uint64_t segment) {
  return absl::DataLossError(place.SegmentPath(segment).string() + " is missing");
}

}  // namespace

LogReader::LogReader(LogPlace place, LogHead head, std::optional<LogPosition> length,
                     std::vector<uint64_t> segments)
    : place_(std::move(place)), head_(head), length_(length), segments_(std::move(segments)) {}

absl::StatusOr<LogReader> LogReader::Open(const LogPlace& place) {
  TK_ASSIGN_OR_RETURN(const LogHead head, ReadLogHead(place));
  // Before the segments, to which a running shard goes on adding.
  TK_ASSIGN_OR_RETURN(const std::optional<LogPosition> length, ReadLogLength(place));
  absl::StatusOr<std::vector<uint64_t>> segments = place.ListSegments();
  if (!absl::IsNotFound(segments.status())) TK_RETURN_IF_ERROR(segments.status());
  if (!segments.ok() || segments->empty()) {
    return absl::DataLossError(
        absl::StrCat("all segments in ", place.Folder().string(), " are missing"));
  }
  for (const std::optional<LogPosition>& end : {head.closed_at, length}) {
    if (end && end->segment > segments->back()) return MissingSegment(place, end->segment);
  }
  return LogReader(place, head, length, *std::move(segments));
}

absl::Status LogReader::CheckComplete() const {
  if (head_.durability == Durability::kDisk || !MachineMayHaveCrashed()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      place_.Folder().string(),
      " was still open when its machine stopped, and at --durability process it was not synced"));
}

absl::Status LogReader::CheckReaches(uint64_t segment) const {
  for (auto listed = std::ranges::lower_bound(segments_, segment);; ++listed, ++segment) {
    if (listed == segments_.end() || *listed != segment) return MissingSegment(place_, segment);
    if (segment == last_segment()) return absl::OkStatus();
  }
}

absl::StatusOr<Version> LogReader::LastVersion() const {
  TK_ASSIGN_OR_RETURN(LogSegment segment, LogSegment::Open(place_, last_segment()));
  Version version = segment.first_version();
  for (uint64_t offset = LogSegment::kFirstOffset;;) {
    TK_ASSIGN_OR_RETURN(const std::optional<RecordHeader> header, segment.HeaderAt(offset));
    if (!header) return version;
    version = header->version;
    offset += kRecordHeaderBytes + header->size;
  }
}

absl::Status LogReader::Seek(uint64_t segment) {
  TK_RETURN_IF_ERROR(CheckReaches(segment));
  TK_ASSIGN_OR_RETURN(LogSegment first, LogSegment::Open(place_, segment));
  return Enter(std::move(first));
}

absl::Status LogReader::Enter(LogSegment segment) {
  position_ = {segment.number(), LogSegment::kFirstOffset};
  next_segment_.reset();
  known_end_.reset();
  if (segment.number() < last_segment()) {
    TK_ASSIGN_OR_RETURN(next_segment_, LogSegment::Open(place_, segment.number() + 1));
    known_end_ = next_segment_->previous_size();
  } else if (head_.closed_at && head_.closed_at->segment == segment.number()) {
    known_end_ = head_.closed_at->offset;
  }
  segment_ = std::move(segment);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<LogEntry>> LogReader::Next() {
  while (known_end_ && position_.offset >= *known_end_) {
    if (!next_segment_) return std::nullopt;
    TK_RETURN_IF_ERROR(Enter(*std::move(next_segment_)));
  }
  if (!segment_) return absl::FailedPreconditionError("the log's reader has no position");
  LogSegment& segment = *segment_;
  TK_ASSIGN_OR_RETURN(const std::optional<RecordHeader> header, segment.HeaderAt(position_.offset));
  std::optional<base::Bytes> payload;
  if (header && header->size > 0) {
    TK_ASSIGN_OR_RETURN(payload, segment.PayloadAt(position_.offset, *header));
  }
  if (!header || !payload) {
    TK_RETURN_IF_ERROR(CheckTail(segment, header && header->size == 0));
    return std::nullopt;
  }
  absl::StatusOr<LogRecord> record = DecodeRecord(*payload);
  if (!record.ok()) {
    return segment.Damaged(position_.offset,
                           absl::StrCat("its record cannot be read: ", record.status().message()));
  }
  LogEntry entry{*std::move(record), header->version, position_, kRecordHeaderBytes + header->size};
  position_.offset += entry.bytes;
  return entry;
}

absl::Status LogReader::CheckTail(LogSegment& segment, bool at_end_marker) const {
  const uint64_t offset = position_.offset;
  const auto corrupt = [&] { return segment.Damaged(offset, "a checksum does not match"); };
  std::optional<uint64_t> end = known_end_;
  // A machine that crashes may keep the length and lose the records, unless those were synced.
  if (!end && length_ && length_->segment == segment.number() && length_->offset > offset &&
      CheckComplete().ok()) {
    end = length_->offset;
  }
  if (end) {
    if (segment.size() >= *end) return corrupt();
    return segment.Damaged(
        offset, absl::StrCat("it is truncated to ", segment.size(), " of ", *end, " bytes"));
  }
  if (at_end_marker) {
    // A running shard may have begun another since the segments were listed.
    const uint64_t next = segment.number() + 1;
    TK_ASSIGN_OR_RETURN(const bool begun, Exists(place_.fs(), place_.SegmentPath(next)));
    return begun ? absl::OkStatus() : MissingSegment(place_, next);
  }
  TK_ASSIGN_OR_RETURN(const LogSegment::Flaw flaw, segment.Diagnose(offset));
  // A dying process leaves a record short. Only a dying machine leaves one with holes.
  const bool torn = flaw == LogSegment::Flaw::kUnfinished ||
                    (flaw == LogSegment::Flaw::kSpoiled && MachineMayHaveCrashed());
  return torn ? absl::OkStatus() : corrupt();
}

}  // namespace tensorkeep::checkpoint
