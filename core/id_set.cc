#include "core/id_set.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "core/hash.h"

namespace tensorkeep {

DistinctIds::DistinctIds(std::span<const int64_t> batch) : room_(std::bit_ceil(batch.size())) {
  Find(batch);
}

void DistinctIds::Find(std::span<const int64_t> batch) {
  positions_.resize(batch.size());
  while (!FindIfRoom(batch)) room_ *= 2;
}

bool DistinctIds::FindIfRoom(std::span<const int64_t> batch) {
  // At most a quarter full: the time goes to mispredicted collisions, not to clearing slots.
  const size_t mask = (4 * room_) - 1;
  slots_.assign(mask + 1, ~uint32_t{0});
  ids_.resize(std::min(room_, batch.size()));
  uint32_t count = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (count == ids_.size()) return false;
    // A free slot reads as the next place, which has this id. So only a collision is a branch.
    const int64_t id = batch[i];
    ids_[count] = id;
    const auto position_at = [&](size_t at) { return std::min(slots_[at], count); };
    size_t at = HashId(id) & mask;
    while (ids_[position_at(at)] != id) at = (at + 1) & mask;
    const uint32_t position = position_at(at);
    slots_[at] = position;
    positions_[i] = position;
    count += static_cast<uint32_t>(position == count);
  }
  count_ = count;
  return true;
}

namespace {

// The ids' own places are place_of(0), place_of(1) and so on.
template <class PlaceOf>
std::vector<Repeat> RepeatsAmong(std::span<const int64_t> ids, const PlaceOf& place_of) {
  const DistinctIds distinct(ids);
  std::vector<uint32_t> firsts(distinct.ids().size() + 1);
  std::vector<Repeat> repeats(ids.size() - distinct.ids().size() + 1);
  uint32_t seen = 0;
  for (uint32_t i = 0; i < ids.size(); ++i) {
    const uint32_t position = distinct.positions()[i];
    firsts[seen] = place_of(i);
    repeats[i - seen] = {place_of(i), firsts[position]};
    seen += static_cast<uint32_t>(position == seen);
  }
  repeats.pop_back();
  return repeats;
}

}  // namespace

std::vector<Repeat> FindRepeats(std::span<const int64_t> batch) {
  // Each id marks one bit of a filter that fits in the cache. Only the few ids whose bit is marked
  // twice can be repeats. The loops over the batch have no branch to mispredict.
  constexpr size_t kBitsPerId = 16;
  const size_t bit_count = std::bit_ceil(std::max<size_t>(64, kBitsPerId * batch.size()));
  const int shift = std::countl_zero(bit_count) + 1;
  const auto bit_of = [shift](int64_t id) {
    return (static_cast<uint64_t>(id) * kGoldenGamma) >> shift;
  };
  std::vector<uint64_t> filter(bit_count / 64);
  const auto is_marked = [&](uint64_t bit) { return (filter[bit / 64] >> (bit % 64)) & 1; };
  const auto mark = [&](uint64_t bit) { filter[bit / 64] |= uint64_t{1} << (bit % 64); };

  const auto suspects = std::make_unique_for_overwrite<uint32_t[]>(batch.size() + 1);
  size_t count = 0;
  for (uint32_t i = 0; i < batch.size(); ++i) {
    const uint64_t bit = bit_of(batch[i]);
    suspects[count] = i;
    count += is_marked(bit);
    mark(bit);
    // Where repeats are many, the filter would spare little.
    constexpr uint32_t kSample = 256;
    if (i == kSample && count > kSample / 16) {
      return RepeatsAmong(batch, [](uint32_t at) { return at; });
    }
  }
  if (count == 0) return {};

  // Adds the first appearances, which found their bits clear.
  std::ranges::fill(filter, 0);
  for (const uint32_t i : std::span(suspects.get(), count)) mark(bit_of(batch[i]));
  count = 0;
  for (uint32_t i = 0; i < batch.size(); ++i) {
    suspects[count] = i;
    count += is_marked(bit_of(batch[i]));
  }

  std::vector<int64_t> ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = batch[suspects[i]];
  return RepeatsAmong(ids, [&](uint32_t i) { return suspects[i]; });
}

std::vector<uint32_t> FirstAppearances(size_t size, std::span<const Repeat> repeats) {
  // Has no branch on which places they are.
  std::vector<uint8_t> is_first(size, 1);
  for (const Repeat& repeat : repeats) is_first[repeat.at] = 0;
  std::vector<uint32_t> places(size - repeats.size() + 1);
  size_t count = 0;
  for (uint32_t i = 0; i < size; ++i) {
    places[count] = i;
    count += is_first[i];
  }
  places.pop_back();
  return places;
}

}  // namespace tensorkeep
