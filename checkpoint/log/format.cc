#include "checkpoint/log/format.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/system.h"
#include "core/hash.h"

namespace tensorkeep::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(RecordHeader) == kRecordHeaderBytes);

// The payload of the head's one record.
struct StoredHead {
  IncarnationId incarnation = 0;
  uint64_t shard = 0;
  uint64_t syncs_each_record = 0;
  uint64_t boot = 0;
  LogPosition closed_at;  // Segment 0 while the log is open.
};

uint64_t HeaderChecksum(const RecordHeader& header, LogPosition at) {
  return HashBytes(std::as_bytes(std::span(&header, 1)).first(offsetof(RecordHeader, checksum)),
                   HashCombine(at.segment, at.offset));
}

std::string SegmentName(uint64_t segment) { return absl::StrFormat("%08d.log", segment); }

struct LengthEntry {
  LogPosition end;
  uint64_t checksum = 0;
};

// The file starts afresh at this size.
constexpr uint64_t kMostLengthBytes = 1 << 20;

uint64_t ChecksumOf(LogPosition end) { return HashBytes(std::as_bytes(std::span(&end, 1))); }

}  // namespace

uint64_t CurrentBoot() {
  const std::string id = base::BootId();
  return id.empty() ? 0 : HashText(id);  // Where the kernel does not say, all boots look alike.
}

std::filesystem::path LogPlace::SegmentPath(uint64_t segment) const {
  return Folder() / SegmentName(segment);
}

absl::StatusOr<std::vector<uint64_t>> LogPlace::ListSegments() const {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, fs().List(Folder()));
  std::vector<uint64_t> segments;
  for (const std::string& name : names) {
    uint64_t segment = 0;
    if (absl::SimpleAtoi(name.substr(0, name.find('.')), &segment) && segment >= kFirstSegment &&
        name == SegmentName(segment)) {
      segments.push_back(segment);
    }
  }
  std::ranges::sort(segments);
  return segments;
}

absl::Status LogPlace::CheckOwner(const std::filesystem::path& file, IncarnationId its_incarnation,
                                  uint64_t its_shard) const {
  if (its_incarnation != incarnation) {
    return absl::DataLossError(absl::StrFormat("%s is of incarnation %016x, not %016x",
                                               file.string(), its_incarnation, incarnation));
  }
  if (its_shard == static_cast<uint64_t>(shard)) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat(file.string(), " is of shard ", its_shard, ", not ", shard));
}

bool RecordHeader::IsSoundAt(LogPosition at) const { return checksum == HeaderChecksum(*this, at); }

base::Bytes MakeRecord(LogPosition at, Version version, const base::Bytes& payload,
                       std::string_view magic) {
  RecordHeader header{.format = kLogFormat,
                      .size = payload.size(),
                      .version = version,
                      .payload_checksum = HashPieces(payload)};
  std::memcpy(&header.magic, magic.data(), sizeof(header.magic));
  header.checksum = HeaderChecksum(header, at);
  base::Bytes record = base::Bytes::Own(std::vector{header});
  record.Append(payload);
  return record;
}

absl::Status CheckLogFormat(const RecordHeader& header, const std::filesystem::path& file) {
  if (header.format <= kLogFormat) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(file.string(), " is in log format ",
                                                    header.format, ", and this build reads up to ",
                                                    kLogFormat, "; use a newer Tensorkeep"));
}

absl::StatusOr<LogHead> ReadLogHead(const LogPlace& place) {
  const std::filesystem::path path = place.HeadPath();
  absl::StatusOr<std::string> contents = ReadFile(place.fs(), path);
  if (absl::IsNotFound(contents.status())) {
    TK_ASSIGN_OR_RETURN(const bool has_folder, Exists(place.fs(), place.Folder()));
    return absl::DataLossError((has_folder ? path : place.Folder()).string() + " is missing");
  }
  TK_RETURN_IF_ERROR(contents.status());
  const auto corrupt = [&] { return absl::DataLossError(path.string() + " is corrupt"); };
  if (contents->size() < kRecordHeaderBytes) return corrupt();

  const base::Bytes record(*std::move(contents));
  base::BytesReader reader(record);
  RecordHeader header;
  reader.Read(&header, sizeof(header));
  if (!header.IsSoundAt({})) return corrupt();
  TK_RETURN_IF_ERROR(CheckLogFormat(header, path));
  const base::Bytes payload = reader.Take(reader.remaining());
  StoredHead stored;
  if (payload.size() != sizeof(stored) || HashPieces(payload) != header.payload_checksum) {
    return corrupt();
  }
  payload.CopyTo(&stored);
  TK_RETURN_IF_ERROR(place.CheckOwner(path, stored.incarnation, stored.shard));
  LogHead head{stored.syncs_each_record != 0 ? Durability::kDisk : Durability::kProcess,
               stored.boot};
  if (stored.closed_at.segment != 0) head.closed_at = stored.closed_at;
  return head;
}

absl::Status WriteLogHead(const LogPlace& place, const LogHead& head) {
  const StoredHead stored{place.incarnation, static_cast<uint64_t>(place.shard),
                          head.durability == Durability::kDisk ? 1U : 0U, head.boot,
                          head.closed_at.value_or(LogPosition{})};
  return WriteFileAtomically(place.fs(), place.HeadPath(),
                             MakeRecord({}, 0, base::Bytes::Own(std::vector{stored})).ToString());
}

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
