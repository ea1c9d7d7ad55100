#include "data/read/record_index.h"

#include <algorithm>

#include "core/precision.h"

namespace tensorkeep::data {

void RecordIndex::AddRecord(uint64_t offset) {
  if (records_ == current_.first_record) current_.first_offset = offset;
  if (records_++ % stride_ != 0) return;
  offsets_.push_back(offset);
  constexpr size_t kFewEntries = size_t{1} << 16;
  if (offsets_.size() <= (2 * stride_ <= run_ ? kFewEntries : max_entries_)) return;
  const size_t kept = (offsets_.size() + 1) / 2;
  for (size_t i = 0; i < kept; ++i) offsets_[i] = offsets_[2 * i];
  offsets_.resize(kept);
  stride_ *= 2;
}

void RecordIndex::EndFile(uint64_t size) {
  current_.end_record = records_;
  current_.size = size;
  files_.push_back(current_);
  current_ = {.first_record = records_};
}

void RecordIndex::Locate(uint64_t first, uint64_t count, std::vector<ByteRange>& ranges) const {
  for (const uint64_t stop = first + count; first < stop;) {
    const auto file = std::ranges::upper_bound(files_, first, {}, &File::end_record);
    const uint64_t end = std::min(stop, file->end_record);
    // Widen to the nearest records whose offsets are known.
    const uint64_t from = std::max(first - first % stride_, file->first_record);
    const uint64_t entry_after = (end + stride_ - 1) / stride_;
    const uint64_t begin_offset =
        from == file->first_record ? file->first_offset : offsets_[from / stride_];
    const uint64_t end_offset =
        entry_after * stride_ >= file->end_record ? file->size : offsets_[entry_after];
    ranges.push_back({.file = static_cast<uint32_t>(file - files_.begin()),
                      .offset = begin_offset,
                      .length = end_offset - begin_offset,
                      .skip = static_cast<uint32_t>(first - from),
                      .records = static_cast<uint32_t>(end - first)});
    first = end;
  }
}

}  // namespace tensorkeep::data
