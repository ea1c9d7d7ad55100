#include "worker/batch_rows.h"

#include <algorithm>

#include "core/hash.h"

namespace tensorkeep {

void BatchRows::Assign(std::span<const int64_t> batch) {
  rows_.resize(batch.size());
  while (!AssignIfRoom(batch)) ++slot_bits_;
}

bool BatchRows::AssignIfRoom(std::span<const int64_t> batch) {
  constexpr uint32_t kFree = UINT32_MAX;
  constexpr size_t kSlotsPerId = 4;
  slots_.assign(size_t{1} << slot_bits_, kFree);
  ids_.resize(slots_.size() / kSlotsPerId);
  const size_t mask = slots_.size() - 1;
  uint32_t count = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (count == ids_.size()) return false;
    // A free slot finds the id in the next row, so no branch asks whether it is new.
    const int64_t id = batch[i];
    ids_[count] = id;
    size_t at = HashId(id) & mask;
    while (ids_[std::min(slots_[at], count)] != id) at = (at + 1) & mask;
    const uint32_t slot = slots_[at];
    rows_[i] = slots_[at] = std::min(slot, count);
    count += slot == kFree ? 1 : 0;
  }
  count_ = count;
  return true;
}

}  // namespace tensorkeep
