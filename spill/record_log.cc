#include "spill/record_log.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

namespace tensorkeep::spill {
namespace {

constexpr uint64_t kHighHalf = ~uint64_t{UINT32_MAX};
constexpr int kPartitionShift = 64 - std::countr_zero(static_cast<uint32_t>(kPartitionCount));
static_assert(PartitionOfHash(uint64_t{5} << kPartitionShift) == 5);

}  // namespace

void RecordLog::Add(int64_t id, const void* value) {
  const size_t bytes = file_.record_bytes();
  unwritten_.reserve(page_bytes());
  unwritten_.resize(unwritten_.size() + bytes);
  Record::Store(id, value, bytes - Record::kHeadBytes, &unwritten_[unwritten_.size() - bytes]);

  const Entry entry = (HashId(id) & kHighHalf) | size_++;
  newer_.insert(std::ranges::upper_bound(newer_, entry), entry);
  if (newer_.size() < 64 || newer_.size() * newer_.size() < 4 * older_.size()) return;
  std::vector<Entry> all(size_);
  std::ranges::merge(older_, newer_, all.begin());
  older_ = std::move(all);
  newer_.clear();
}

std::optional<uint32_t> RecordLog::Find(int64_t id, uint32_t end) const {
  const uint64_t half = HashId(id) & kHighHalf;
  for (const std::vector<Entry>* entries : {&newer_, &older_}) {
    const auto later = std::ranges::lower_bound(*entries, half | end);
    if (later != entries->begin() && (later[-1] & kHighHalf) == half)
      return static_cast<uint32_t>(later[-1]);
  }
  return std::nullopt;
}

std::vector<uint32_t> RecordLog::Select(int32_t begin_partition, int32_t end_partition,
                                        uint32_t first, uint32_t end) const {
  std::vector<uint32_t> records;
  for (const std::vector<Entry>* entries : {&newer_, &older_}) {
    for (const Entry entry : std::ranges::subrange(
             std::ranges::lower_bound(*entries, begin_partition, {}, PartitionOfHash),
             std::ranges::lower_bound(*entries, end_partition, {}, PartitionOfHash))) {
      const auto record = static_cast<uint32_t>(entry);
      if (record >= first && record < end) records.push_back(record);
    }
  }
  std::ranges::sort(records);
  return records;
}

RecordLog::Place RecordLog::PlaceOf(uint32_t record) const {
  const size_t page = record / file_.records_per_page();
  const size_t offset = record % file_.records_per_page() * file_.record_bytes();
  if (page < written_pages_) return {.page = run_[page], .offset = offset};
  return {.bytes = &unwritten_[((page - written_pages_) * page_bytes()) + offset]};
}

absl::Status RecordLog::TakeFullPages(std::vector<PageAddress>& pages,
                                      std::vector<std::span<const char>>& records) {
  const size_t full = unwritten_.size() / page_bytes();
  TK_RETURN_IF_ERROR(run_.MakeRoom(written_pages_ + full));
  for (size_t i = 0; i < full; ++i) {
    pages.push_back(run_[written_pages_ + i]);
    records.emplace_back(&unwritten_[i * page_bytes()], page_bytes());
  }
  return absl::OkStatus();
}

void RecordLog::Written() {
  const size_t full = unwritten_.size() / page_bytes();
  if (full == 0) return;
  written_pages_ += full;
  unwritten_ = std::vector(unwritten_.begin() + static_cast<ptrdiff_t>(full * page_bytes()),
                           unwritten_.end());
}

}  // namespace tensorkeep::spill
