#include "tensorkeep/allocator.h"

#include <malloc.h>

namespace tensorkeep::rpc {

void KeepLargeAllocations() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

}  // namespace tensorkeep::rpc
