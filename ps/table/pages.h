#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/mutex.h"

// Memory for data that is read at random, where TLB misses cost as much as cache misses.
namespace tensorkeep::ps {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// Zeroed memory from the kernel, resident only once touched. Like any allocation, it throws
// std::bad_alloc if there is none.
class Pages {
 public:
  // Huge pages back what lies past `small_prefix`, so that a mapping that stays nearly empty can
  // stay cheap.
  explicit Pages(size_t size, size_t small_prefix = 0);

  std::byte* data() const { return memory_.get(); }

  // Gives the whole pages between two offsets back to the kernel. They stay usable.
  void Discard(size_t begin, size_t end = SIZE_MAX);

 private:
  struct Unmap {
    void operator()(std::byte* memory) const;
    size_t size;
  };

  std::unique_ptr<std::byte, Unmap> memory_;
};

// The memory of row indexes. Packs zeroed arrays of buckets into chunks of huge pages. A chunk
// holds arrays of one size, and goes back to the kernel with the last. Thread-safe.
class BucketPool {
 public:
  struct Release {
    void operator()(void* array) const { pool->Free(static_cast<std::byte*>(array)); }
    BucketPool* pool;
  };
  // Aligned to a cache line. It must not outlive the pool.
  using Buckets = std::unique_ptr<void, Release>;

  // The largest size that takes no more of a chunk than `size` does.
  static size_t Fit(size_t size);

  // `size` is a multiple of a cache line.
  Buckets Allocate(size_t size);

  size_t mapped_bytes() const;

 private:
  struct Chunk {
    Pages pages;
    size_t array_size;
    size_t capacity;
    size_t fresh = 0;  // Arrays from this one on have never been handed out.
    std::vector<std::byte*> freed;
  };

  void Free(std::byte* array);

  mutable base::Mutex mutex_;
  std::map<std::byte*, Chunk> chunks_ ABSL_GUARDED_BY(mutex_);  // By address.
  std::map<size_t, std::set<std::byte*>> chunks_with_room_
      ABSL_GUARDED_BY(mutex_);  // By array size.
};

}  // namespace tensorkeep::ps
