#include "spill/sorted_run.h"

#include <algorithm>
#include <utility>

namespace tensorkeep::spill {

absl::Status SortedRun::Add(Key key, const void* value) {
  if (records_++ % file_.records_per_page() == 0) {
    if (first_ids_.size() - written_pages_ == file_.pages_at_once()) TK_RETURN_IF_ERROR(Flush());
    first_partitions_.push_back(static_cast<int16_t>(key.partition));
    first_ids_.push_back(key.id);
  }
  ids_.push_back(key.id);
  const size_t size = file_.record_bytes();
  unwritten_.resize(unwritten_.size() + size);
  Record::Store(key.id, value, size - Record::kHeadBytes, &unwritten_[unwritten_.size() - size]);
  return absl::OkStatus();
}

absl::Status SortedRun::Flush() {
  TK_RETURN_IF_ERROR(run_.MakeRoom(first_ids_.size()));
  std::vector<PageAddress> pages;
  for (; written_pages_ < first_ids_.size(); ++written_pages_)
    pages.push_back(run_[written_pages_]);
  const size_t bytes = file_.records_per_page() * file_.record_bytes();
  TK_RETURN_IF_ERROR(file_.Write(pages, [&](size_t i) {
    return std::span<const char>(unwritten_)
        .subspan(i * bytes, std::min(bytes, unwritten_.size() - (i * bytes)));
  }));
  unwritten_.clear();
  return absl::OkStatus();
}

absl::Status SortedRun::Finish() {
  TK_RETURN_IF_ERROR(Flush());
  filter_ = IdFilter(std::exchange(ids_, {}));
  unwritten_ = std::vector<char>();
  first_partitions_.shrink_to_fit();
  first_ids_.shrink_to_fit();
  return absl::OkStatus();
}

size_t SortedRun::PagesUpTo(Key key) const {
  const auto [begin, end] =
      std::ranges::equal_range(first_partitions_, static_cast<int16_t>(key.partition));
  const auto ids = first_ids_.begin();
  return std::upper_bound(ids + (begin - first_partitions_.begin()),
                          ids + (end - first_partitions_.begin()), key.id) -
         ids;
}

size_t SortedRun::RecordsIn(size_t page) const {
  return std::min(file_.records_per_page(), records_ - (page * file_.records_per_page()));
}

std::optional<SortedRun::Page> SortedRun::PageOf(Key key) const {
  const size_t pages = filter_.MayHave(key.id) ? PagesUpTo(key) : 0;
  if (pages == 0) return std::nullopt;
  return Page{run_[pages - 1], RecordsIn(pages - 1)};
}

absl::Status SortedRun::Scan(int32_t begin, int32_t end,
                             absl::FunctionRef<absl::Status(Key, Record)> visit) const {
  const size_t first = std::max<size_t>(PagesUpTo(Key::StartOf(begin)), 1) - 1;
  const size_t last = PagesUpTo(Key::StartOf(end));
  std::vector<PageAddress> pages;
  for (size_t page = first; page < last; ++page) pages.push_back(run_[page]);
  return file_.Read(pages, [&](size_t i, const char* records) {
    for (size_t place = 0; place < RecordsIn(first + i); ++place) {
      const Record record(records + (place * file_.record_bytes()));
      const Key key = Key::Of(record.id());
      if (key.partition >= begin && key.partition < end) TK_RETURN_IF_ERROR(visit(key, record));
    }
    return absl::OkStatus();
  });
}

}  // namespace tensorkeep::spill
