#include "ps/cache/cold_ages.h"

#include <iterator>

#include "checkpoint/blocks/block.h"

namespace tensorkeep::ps {

void ColdAges::Partition::Insert(RowAge age) {
  if (age >= bound) return;
  oldest.insert(age);
  while (oldest.size() > wanted()) {
    bound = *oldest.rbegin();
    oldest.erase(std::prev(oldest.end()));
  }
}

void ColdAges::Add(RowAge age) {
  Partition& partition = partitions_[checkpoint::PartitionOfRow(age.id)];
  ++partition.rows;
  partition.Insert(age);
}

void ColdAges::Remove(RowAge age) {
  Partition& partition = partitions_[checkpoint::PartitionOfRow(age.id)];
  --partition.rows;
  partition.oldest.erase(age);
}

std::optional<RowAge> ColdAges::Floor(int32_t partition) const {
  const Partition& ages = partitions_[partition];
  if (!ages.oldest.empty()) return *ages.oldest.begin();
  return ages.rows > 0 && ages.bound != kNoBound ? std::optional(ages.bound) : std::nullopt;
}

std::optional<int64_t> ColdAges::TakeOldest(int32_t partition) {
  Partition& ages = partitions_[partition];
  if (!ages.oldest.empty()) return ages.oldest.extract(ages.oldest.begin()).value().id;
  // A row below the bound has been taken, and is about to go.
  const RowAge floor = std::exchange(ages.bound, kNoBound);
  scan_(partition, [&](RowAge age) {
    if (age >= floor) ages.Insert(age);
  });
  return std::nullopt;
}

}  // namespace tensorkeep::ps
