#include "checkpoint/log/segment.h"

#include <algorithm>
#include <utility>

#include "core/hash.h"

namespace tensorkeep::checkpoint {
namespace {

constexpr uint64_t kHeaderReadAhead = 4 << 10;
constexpr uint64_t kPayloadReadAhead = 256 << 10;

}  // namespace

LogSegment::LogSegment(std::filesystem::path path, uint64_t number, uint64_t size,
                       std::unique_ptr<ReadableFile> file)
    : path_(std::move(path)), number_(number), size_(size), file_(std::move(file)) {}

absl::StatusOr<LogSegment> LogSegment::Open(const LogPlace& place, uint64_t number) {
  const std::filesystem::path path = place.SegmentPath(number);
  auto file = place.fs().Open(path);
  const absl::StatusOr<FileInfo> info = file.ok() ? place.fs().Stat(path) : file.status();
  if (absl::IsNotFound(info.status())) return absl::DataLossError(path.string() + " is missing");
  TK_RETURN_IF_ERROR(info.status());
  LogSegment segment(path, number, info->size, *std::move(file));
  TK_RETURN_IF_ERROR(segment.ReadStart(place));
  return segment;
}

absl::Status LogSegment::ReadStart(const LogPlace& place) {
  TK_ASSIGN_OR_RETURN(const std::optional<RecordHeader> header, HeaderAt(0));
  std::optional<base::Bytes> payload;
  if (header && header->size == sizeof(SegmentStart)) {
    TK_ASSIGN_OR_RETURN(payload, PayloadAt(0, *header));
  }
  if (!header || !payload) return Damaged(0, absl::StrCat("it does not start segment ", number_));
  SegmentStart start;
  payload->CopyTo(&start);
  previous_size_ = start.previous_size;
  first_version_ = header->version;
  return place.CheckOwner(path_, start.incarnation, start.shard);
}

absl::StatusOr<base::Bytes> LogSegment::Read(uint64_t offset, uint64_t size, uint64_t ahead) {
  if (offset >= size_) return base::Bytes();
  size = std::min(size, size_ - offset);
  if (offset < window_offset_ || offset + size > window_offset_ + window_.size()) {
    // With the next header, so that a large record takes one call.
    const size_t wanted = std::min(std::max(size + kRecordHeaderBytes, ahead), size_ - offset);
    const std::shared_ptr<std::byte[]> buffer = std::make_unique_for_overwrite<std::byte[]>(wanted);
    TK_ASSIGN_OR_RETURN(const size_t count, file_->Read(offset, {buffer.get(), wanted}));
    window_ = base::Bytes({buffer.get(), count}, buffer);
    window_offset_ = offset;
    size = std::min(size, count);
  }
  return window_.Slice(offset - window_offset_, size);
}

absl::StatusOr<std::optional<RecordHeader>> LogSegment::RawHeaderAt(uint64_t offset) {
  TK_ASSIGN_OR_RETURN(const base::Bytes bytes, Read(offset, kRecordHeaderBytes, kHeaderReadAhead));
  std::optional<RecordHeader> header;
  if (bytes.size() == kRecordHeaderBytes) bytes.CopyTo(&header.emplace());
  return header;
}

absl::StatusOr<std::optional<RecordHeader>> LogSegment::HeaderAt(uint64_t offset) {
  TK_ASSIGN_OR_RETURN(const std::optional<RecordHeader> header, RawHeaderAt(offset));
  if (!header || !header->IsSoundAt({number_, offset})) return std::nullopt;
  TK_RETURN_IF_ERROR(CheckLogFormat(*header, path_));
  if (header->size > size_ - offset - kRecordHeaderBytes) return std::nullopt;
  return header;
}

void LogSegment::ReadAhead(uint64_t offset) {
  constexpr uint64_t kStep = 8 << 20;
  constexpr uint64_t kAhead = 32 << 20;
  if (size_ < kStep || offset + kAhead < prefetched_ || prefetched_ == size_) return;
  file_->EvictBefore(offset / kStep * kStep);
  const uint64_t from = std::max(prefetched_, offset);
  prefetched_ = std::min(offset + kAhead + kStep, size_);
  file_->Prefetch(from, prefetched_ - from);
}

absl::StatusOr<std::optional<base::Bytes>> LogSegment::PayloadAt(uint64_t offset,
                                                                 const RecordHeader& header) {
  ReadAhead(offset);
  TK_ASSIGN_OR_RETURN(base::Bytes payload,
                      Read(offset + kRecordHeaderBytes, header.size, kPayloadReadAhead));
  if (payload.size() != header.size || HashPieces(payload) != header.payload_checksum) {
    return std::nullopt;
  }
  return payload;
}

absl::StatusOr<bool> LogSegment::HasHeaderFrom(uint64_t offset) {
  constexpr std::string_view kMagic = RecordHeader::kMagic;
  for (; offset < size_; offset += kPayloadReadAhead) {
    TK_ASSIGN_OR_RETURN(const base::Bytes run, Read(offset, kPayloadReadAhead + kMagic.size(), 0));
    const std::string text = run.ToString();
    for (size_t at = text.find(kMagic); at != std::string::npos; at = text.find(kMagic, at + 1)) {
      TK_ASSIGN_OR_RETURN(const std::optional<RecordHeader> header, RawHeaderAt(offset + at));
      if (header && header->IsSoundAt({number_, offset + at})) return true;
    }
  }
  return false;
}

absl::StatusOr<LogSegment::Flaw> LogSegment::Diagnose(uint64_t offset) {
  TK_ASSIGN_OR_RETURN(std::optional<RecordHeader> header, RawHeaderAt(offset));
  if (!header) return Flaw::kUnfinished;
  const uint64_t rest = size_ - offset - kRecordHeaderBytes;
  const bool sound = header->IsSoundAt({number_, offset});
  if (sound && header->size > rest) return Flaw::kUnfinished;
  TK_ASSIGN_OR_RETURN(const bool followed, HasHeaderFrom(offset + 1));
  if (followed) return Flaw::kFollowed;
  if (sound) return Flaw::kSpoiled;

  // A damaged header still tells of its payload, by the size or else by the checksum.
  if (rest == 0) return Flaw::kUnfinished;
  if (std::exchange(header->size, rest) == rest) return Flaw::kSpoiled;
  TK_ASSIGN_OR_RETURN(const std::optional<base::Bytes> payload, PayloadAt(offset, *header));
  return payload ? Flaw::kSpoiled : Flaw::kUnfinished;
}

absl::Status LogSegment::Damaged(uint64_t offset, const std::string& how) const {
  return absl::DataLossError(
      absl::StrCat(path_.string(), " is damaged at offset ", offset, ": ", how));
}

}  // namespace tensorkeep::checkpoint
