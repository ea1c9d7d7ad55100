#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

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

  // Makes the pages between two offsets resident, and changes no byte. Others may write meanwhile.
  void Populate(size_t begin, size_t end) const;

  // Gives the whole pages between two offsets back to the kernel. They stay usable.
  void Discard(size_t begin, size_t end = SIZE_MAX);

 private:
  struct Unmap {
    void operator()(std::byte* memory) const;
    size_t size;
  };

  std::unique_ptr<std::byte, Unmap> memory_;
};

}  // namespace tensorkeep::ps
