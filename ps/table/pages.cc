#include "ps/table/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

namespace tensorkeep::ps {
namespace {

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

size_t ChunkFor(size_t array_size) {
  constexpr size_t kLeastArrays = 8;
  return RoundUp(kLeastArrays * array_size, kHugePageBytes);
}

}  // namespace

Pages::Pages(size_t size, size_t small_prefix) {
  size = RoundUp(std::max<size_t>(size, 1), static_cast<size_t>(getpagesize()));
  // Only aligned ranges get huge pages, so map more than is needed and trim both ends.
  const size_t slack = size >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapped =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  auto* start = static_cast<std::byte*>(mapped);
  if (slack > 0) {
    const auto address = reinterpret_cast<uintptr_t>(start);
    const size_t before = RoundUp(address, kHugePageBytes) - address;
    if (before > 0) munmap(start, before);
    start += before;
    munmap(start + size, slack - before);
    // Advice only: without huge pages everything still works.
    if (small_prefix < size) madvise(start + small_prefix, size - small_prefix, MADV_HUGEPAGE);
  }
  memory_ = std::unique_ptr<std::byte, Unmap>(start, Unmap{size});
}

void Pages::Discard(size_t begin, size_t end) {
  const auto page = static_cast<size_t>(getpagesize());
  begin = RoundUp(begin, page);
  end = std::min(end, memory_.get_deleter().size) / page * page;
  if (begin < end) madvise(data() + begin, end - begin, MADV_DONTNEED);
}

void Pages::Unmap::operator()(std::byte* memory) const { munmap(memory, size); }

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
    Pages pages(chunk_size);
    std::byte* address = pages.data();
    chunks_.emplace(address, Chunk{std::move(pages), size, chunk_size / size});
    with_room.insert(address);
  }
  Chunk& chunk = chunks_.at(*with_room.begin());
  std::byte* array = nullptr;
  if (chunk.freed.empty()) {
    array = chunk.pages.data() + (chunk.fresh++ * size);
  } else {
    array = chunk.freed.back();
    chunk.freed.pop_back();
    std::memset(array, 0, size);
  }
  if (chunk.freed.empty() && chunk.fresh == chunk.capacity) with_room.erase(with_room.begin());
  return {array, Release{this}};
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
      chunk.pages.Discard(array - address, array - address + chunk.array_size);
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
