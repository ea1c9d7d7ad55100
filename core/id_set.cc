#include "core/id_set.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "core/hash.h"

namespace tensorkeep {
namespace {

// One round of FirstPlaces, over the places place(0) to place(count - 1), which ascend. The
// earliest id takes each slot. Returns how many have lost theirs to another id, and puts their
// places in `losers`. No loop has a branch to mispredict, or waits for a store to a late address.
template <class Place, class Hash>
size_t ClaimSlots(std::span<const int64_t> batch, size_t count, const Place& place,
                  const Hash& hash, uint32_t* __restrict firsts, uint32_t* losers) {
  const size_t slot_count = 4 * std::bit_ceil(count);
  const int shift = std::countl_zero(slot_count) + 1;
  const auto slots = std::make_unique_for_overwrite<uint32_t[]>(slot_count);
  for (size_t i = count; i-- > 0;) slots[hash(batch[place(i)]) >> shift] = place(i);
  const auto lost = std::make_unique_for_overwrite<bool[]>(count);
  for (size_t i = 0; i < count; ++i) {
    const int64_t id = batch[place(i)];
    const uint32_t first = slots[hash(id) >> shift];
    firsts[place(i)] = first;
    lost[i] = batch[first] != id;
  }
  size_t loser_count = 0;
  for (size_t i = 0; i < count; ++i) {
    losers[loser_count] = place(i);
    loser_count += static_cast<size_t>(lost[i]);
  }
  return loser_count;
}

uint64_t QuickHash(int64_t id) { return static_cast<uint64_t>(id) * kGoldenGamma; }

// For each id, the place of its first appearance.
void FirstPlaces(std::span<const int64_t> batch, uint32_t* firsts) {
  const auto losers = std::make_unique_for_overwrite<uint32_t[]>(batch.size());
  const auto itself = [](size_t i) { return static_cast<uint32_t>(i); };
  const auto quick = [](int64_t id) { return QuickHash(id); };
  size_t left = ClaimSlots(batch, batch.size(), itself, quick, firsts, losers.get());
  for (uint64_t round = 0; left > 0; ++round) {
    const auto hash = [seed = Mix(round)](int64_t id) { return Mix(seed ^ id); };
    left = ClaimSlots(
        batch, left, [&](size_t i) { return losers[i]; }, hash, firsts, losers.get());
  }
}

// The ids' own places are place_of(0), place_of(1) and so on.
template <class PlaceOf>
std::vector<Repeat> RepeatsAmong(std::span<const int64_t> ids, const PlaceOf& place_of) {
  const auto firsts = std::make_unique_for_overwrite<uint32_t[]>(ids.size());
  FirstPlaces(ids, firsts.get());
  std::vector<Repeat> repeats(ids.size());
  size_t count = 0;
  for (uint32_t i = 0; i < ids.size(); ++i) {
    repeats[count] = {place_of(i), place_of(firsts[i])};
    count += static_cast<size_t>(firsts[i] != i);
  }
  repeats.resize(count);
  return repeats;
}

}  // namespace

void DistinctIds::Find(std::span<const int64_t> batch) {
  firsts_.resize(batch.size());
  positions_.resize(batch.size());
  ids_.resize(batch.size());
  FirstPlaces(batch, firsts_.data());
  uint32_t count = 0;
  for (uint32_t i = 0; i < batch.size(); ++i) {
    ids_[count] = batch[i];
    positions_[i] = count;
    count += static_cast<uint32_t>(firsts_[i] == i);
  }
  for (size_t i = 0; i < batch.size(); ++i) positions_[i] = positions_[firsts_[i]];
  count_ = count;
}

std::vector<Repeat> FindRepeats(std::span<const int64_t> batch) {
  // Each id marks one bit of a filter that fits in the cache. Only the few ids whose bit is marked
  // twice can be repeats. The loops over the batch have no branch to mispredict.
  constexpr size_t kBitsPerId = 16;
  const size_t bit_count = std::bit_ceil(std::max<size_t>(64, kBitsPerId * batch.size()));
  const int shift = std::countl_zero(bit_count) + 1;
  const auto bit_of = [shift](int64_t id) { return QuickHash(id) >> shift; };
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
