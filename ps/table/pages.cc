#include "ps/table/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <new>

namespace tensorkeep::ps {
namespace {

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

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

// MADV_POPULATE_WRITE would hold up every mmap of the process while the kernel clears a page. To
// swap a zero for a zero is a write that undoes no other thread's, whichever comes first.
[[gnu::no_sanitize_thread]] void Pages::Populate(size_t begin, size_t end) const {
  const auto page = static_cast<size_t>(getpagesize());
  end = std::min(end, memory_.get_deleter().size);
  for (size_t at = begin / page * page; at < end; at += page) {
    __sync_bool_compare_and_swap(reinterpret_cast<volatile char*>(data() + at), 0, 0);
  }
}

void Pages::Discard(size_t begin, size_t end) {
  const auto page = static_cast<size_t>(getpagesize());
  begin = RoundUp(begin, page);
  end = std::min(end, memory_.get_deleter().size) / page * page;
  if (begin < end) madvise(data() + begin, end - begin, MADV_DONTNEED);
}

void Pages::Unmap::operator()(std::byte* memory) const { munmap(memory, size); }

}  // namespace tensorkeep::ps
