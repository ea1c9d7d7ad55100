#include "checkpoint/store/cursor.h"

#include <algorithm>

namespace tensorkeep::checkpoint {

BlockCursor::BlockCursor(const CheckpointReader& reader, std::string tensor, int32_t partition,
                         size_t buffer_bytes)
    : reader_(&reader),
      tensor_(std::move(tensor)),
      partition_(partition),
      buffer_bytes_(buffer_bytes) {}

absl::Status BlockCursor::Seek(int64_t id) {
  entries_.clear();
  buffer_.clear();
  position_ = 0;
  more_ = false;
  const auto take = [&](int64_t found, BlockBytes bytes) {
    // No later block is larger than the first.
    const size_t capacity = std::max<size_t>(buffer_bytes_ / (bytes.size() + sizeof(Entry)), 1);
    if (entries_.empty()) {
      entries_.reserve(capacity);
      buffer_.reserve(capacity * bytes.size());
    }
    entries_.push_back(
        {found, static_cast<uint32_t>(buffer_.size()), static_cast<uint32_t>(bytes.size())});
    buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
    more_ = entries_.size() >= capacity;
    return !more_;
  };
  absl::Status status = reader_->VisitFrom(tensor_, partition_, id, take);
  if (!status.ok()) entries_.clear();
  return status;
}

absl::Status BlockCursor::Next() {
  const int64_t last = id();
  ++position_;
  if (valid() || !more_ || last == std::numeric_limits<int64_t>::max()) return absl::OkStatus();
  return Seek(last + 1);
}

}  // namespace tensorkeep::checkpoint
