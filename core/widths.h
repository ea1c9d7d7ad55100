#pragma once

#include <cstddef>
#include <type_traits>

namespace tensorkeep {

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

}  // namespace tensorkeep
