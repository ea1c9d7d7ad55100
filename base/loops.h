#pragma once

#include <cstddef>
#include <type_traits>

// Compiles a function's loops for AVX2 too, and picks at load time. A sanitizer is not ready then.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)
#define TK_WIDE_LOOPS __attribute__((target_clones("avx2", "default"), flatten))
#else
#define TK_WIDE_LOOPS
#endif

namespace tensorkeep::base {

// Calls visit(width), with a compile-time constant if the width is a common narrow one. On such
// rows, loops of unknown length cost more than the work inside them.
template <class Visit>
void WithConstantWidth(size_t width, const Visit& visit) {
  switch (width) {
    case 1:
      return visit(std::integral_constant<size_t, 1>());
    case 8:
      return visit(std::integral_constant<size_t, 8>());
    case 16:
      return visit(std::integral_constant<size_t, 16>());
    default:
      return visit(width);
  }
}

}  // namespace tensorkeep::base
