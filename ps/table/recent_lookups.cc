#include "ps/table/recent_lookups.h"

#include <algorithm>

#include "ps/table/row_index.h"

namespace tensorkeep::ps {
namespace {

constexpr size_t kMaxIdsInOne = 1 << 18;
// Only the newest lookups keep first values, and only from a read of up to so many floats.
constexpr size_t kLookupsWithValues = 4;
constexpr size_t kMaxFloatsInOne = 1 << 20;

// Reads that no push follows stay until they are crowded out. The more shards and workers a job
// has, the more and the smaller its lookups are.
bool AreTooMany(size_t lookups, size_t ids) {
  return ids > (1 << 21) || (lookups > 64 && ids > (1 << 17)) || lookups > 512;
}

}  // namespace

void RecentLookups::Add(std::span<const int64_t> ids, std::vector<RowNumber> rows,
                        std::span<const float> weights) {
  if (ids.empty() || ids.size() > kMaxIdsInOne) return;
  Lookup lookup{{ids.begin(), ids.end()}, std::move(rows)};
  if (!weights.empty() && weights.size() <= kMaxFloatsInOne) {
    lookup.first_values.reserve(width_ * std::ranges::count(lookup.rows, RowIndex::kAbsent));
    for (size_t i = 0; i < ids.size(); ++i) {
      if (lookup.rows[i] != RowIndex::kAbsent) continue;
      const std::span<const float> row = weights.subspan(i * width_, width_);
      lookup.first_values.insert(lookup.first_values.end(), row.begin(), row.end());
    }
  }
  const base::MutexLock lock(mutex_);
  if (lookups_.size() >= kLookupsWithValues) {
    lookups_[lookups_.size() - kLookupsWithValues].first_values = std::vector<float>();
  }
  lookups_.push_back(std::move(lookup));
  for (id_count_ += ids.size(); AreTooMany(lookups_.size(), id_count_); lookups_.pop_front()) {
    id_count_ -= lookups_.front().ids.size();
  }
}

RecentLookups::Found RecentLookups::Take(std::span<const int64_t> ids) {
  const base::MutexLock lock(mutex_);
  Found found;
  while (!ids.empty()) {
    const auto match = std::ranges::find_if(lookups_, [&](const Lookup& lookup) {
      return lookup.ids.size() <= ids.size() &&
             std::ranges::equal(lookup.ids, ids.first(lookup.ids.size()));
    });
    if (match == lookups_.end()) break;
    ids = ids.subspan(match->ids.size());
    id_count_ -= match->ids.size();
    Append(std::move(*match), found);
    lookups_.erase(match);
  }
  return found;
}

void RecentLookups::Append(Lookup lookup, Found& found) const {
  if (!lookup.first_values.empty()) {
    found.first_values.resize(found.rows.size());
    const float* next = found.owners.emplace_back(std::move(lookup.first_values)).data();
    for (const RowNumber row : lookup.rows) {
      found.first_values.push_back(row == RowIndex::kAbsent ? next : nullptr);
      next += row == RowIndex::kAbsent ? width_ : 0;
    }
  }
  found.rows.insert(found.rows.end(), lookup.rows.begin(), lookup.rows.end());
}

void RecentLookups::Clear() {
  const base::MutexLock lock(mutex_);
  lookups_.clear();
  id_count_ = 0;
}

}  // namespace tensorkeep::ps
