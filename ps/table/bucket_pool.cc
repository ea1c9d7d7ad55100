#include "ps/table/bucket_pool.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

namespace tensorkeep::ps {
namespace {

size_t ChunkFor(size_t array_size) {
  constexpr size_t kLeastArrays = 8;
  return ((kLeastArrays * array_size) + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes;
}

}  // namespace

size_t BucketPool::Fit(size_t size) {
  constexpr size_t kLine = 64;
  const size_t chunk = ChunkFor(size);
  return chunk / (chunk / size) / kLine * kLine;
}

BucketPool::Buckets BucketPool::Allocate(size_t size) {
  const base::MutexLock lock(mutex_);
  std::set<std::byte*>& with_room = chunks_with_room_[size];
  if (with_room.empty()) {
    const size_t chunk_size = ChunkFor(size);
    std::shared_ptr<Pages> pages = TakePages(chunk_size);
    std::byte* address = pages->data();
    chunks_.emplace(address, Chunk{std::move(pages), size, chunk_size / size});
    with_room.insert(address);
  }
  Chunk& chunk = chunks_.at(*with_room.begin());
  std::byte* array = nullptr;
  if (chunk.freed.empty()) {
    array = chunk.pages->data() + (chunk.fresh++ * size);
  } else {
    array = chunk.freed.back();
    chunk.freed.pop_back();
    std::memset(array, 0, size);
  }
  if (chunk.freed.empty() && chunk.fresh == chunk.capacity) with_room.erase(with_room.begin());
  return {array, Release{this}};
}

std::shared_ptr<Pages> BucketPool::TakePages(size_t size) {
  constexpr size_t kChunksPerSpare = 8;
  constexpr size_t kMostSpares = 2;
  if (size != kHugePageBytes) return std::make_shared<Pages>(size);
  while (spares_.size() <= std::min(chunks_.size() / kChunksPerSpare, kMostSpares)) {
    spares_.push_back(std::make_shared<Pages>(size));
    if (spares_.size() > 1) prefaulter_.Add(spares_.back(), 0, size);
  }
  std::shared_ptr<Pages> oldest = std::move(spares_.front());
  spares_.pop_front();
  return oldest;
}

void BucketPool::Free(std::byte* array) {
  const base::MutexLock lock(mutex_);
  const auto found = std::prev(chunks_.upper_bound(array));
  auto& [address, chunk] = *found;
  chunk.freed.push_back(array);
  if (chunk.freed.size() < chunk.fresh) {
    chunks_with_room_[chunk.array_size].insert(address);
    // Partitions outgrow a size one by one, so a chunk may stay half empty for long.
    constexpr size_t kWorthAHugePage = 64 << 10;
    if (chunk.array_size >= kWorthAHugePage)
      chunk.pages->Discard(array - address, array - address + chunk.array_size);
    return;
  }
  chunks_with_room_[chunk.array_size].erase(address);
  chunks_.erase(found);
}

size_t BucketPool::mapped_bytes() const {
  const base::MutexLock lock(mutex_);
  size_t total = 0;
  for (const auto& [address, chunk] : chunks_) total += chunk.array_size * chunk.capacity;
  return total;
}

}  // namespace tensorkeep::ps
