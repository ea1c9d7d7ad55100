#include "ps/table/recent_lookups.h"

#include <algorithm>

namespace tensorkeep::ps {
namespace {

constexpr size_t kMaxLookups = 64;
constexpr size_t kMaxIdsInOne = 1 << 18;
constexpr size_t kMaxIds = 1 << 21;  // 24 MiB.

}  // namespace

void RecentLookups::Add(std::span<const int64_t> ids, std::vector<RowNumber> rows) {
  if (ids.empty() || ids.size() > kMaxIdsInOne) return;
  Lookup lookup{{ids.begin(), ids.end()}, std::move(rows)};
  const base::MutexLock lock(mutex_);
  lookups_.push_back(std::move(lookup));
  id_count_ += ids.size();
  while (id_count_ > kMaxIds || lookups_.size() > kMaxLookups) {
    id_count_ -= lookups_.front().ids.size();
    lookups_.pop_front();
  }
}

std::vector<RowNumber> RecentLookups::Take(std::span<const int64_t> ids) {
  const base::MutexLock lock(mutex_);
  std::vector<RowNumber> rows;
  while (!ids.empty()) {
    const auto found = std::ranges::find_if(lookups_, [&](const Lookup& lookup) {
      return lookup.ids.size() <= ids.size() &&
             std::ranges::equal(lookup.ids, ids.first(lookup.ids.size()));
    });
    if (found == lookups_.end()) break;
    rows.insert(rows.end(), found->rows.begin(), found->rows.end());
    ids = ids.subspan(found->ids.size());
    id_count_ -= found->ids.size();
    lookups_.erase(found);
  }
  return rows;
}

void RecentLookups::Clear() {
  const base::MutexLock lock(mutex_);
  lookups_.clear();
  id_count_ = 0;
}

}  // namespace tensorkeep::ps
