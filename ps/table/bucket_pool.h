#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "base/mutex.h"
#include "ps/table/pages.h"
#include "ps/table/prefaulter.h"

namespace tensorkeep::ps {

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

  // Of the chunks that hold arrays.
  size_t mapped_bytes() const;

  // For the rows of the pool's indexes too.
  Prefaulter& prefaulter() { return prefaulter_; }

 private:
  struct Chunk {
    std::shared_ptr<Pages> pages;
    size_t array_size;
    size_t capacity;
    size_t fresh = 0;  // Arrays from this one on have never been handed out.
    std::vector<std::byte*> freed;
  };

  std::shared_ptr<Pages> TakePages(size_t size) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Free(std::byte* array);

  Prefaulter prefaulter_;

  mutable base::Mutex mutex_;
  std::map<std::byte*, Chunk> chunks_ ABSL_GUARDED_BY(mutex_);  // By address.
  std::map<size_t, std::set<std::byte*>> chunks_with_room_
      ABSL_GUARDED_BY(mutex_);                                         // By array size.
  std::deque<std::shared_ptr<Pages>> spares_ ABSL_GUARDED_BY(mutex_);  // A huge page each.
};

}  // namespace tensorkeep::ps
