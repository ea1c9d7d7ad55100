#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

// Arrays cross the boundary flattened. The Python layer converts them, and checks their shapes.
namespace tensorkeep::python {

template <class T>
using Array = nanobind::ndarray<T, nanobind::c_contig, nanobind::device::cpu>;

template <class T>
std::span<T> SpanOf(const Array<T>& array) {
  return {array.data(), array.size()};
}

// A writable NumPy array that takes the vector's memory over. Needs the GIL.
template <class T>
nanobind::object ToNumpy(std::vector<T> values) {
  auto owned = std::make_unique<std::vector<T>>(std::move(values));
  const std::span<T> view(*owned);
  const nanobind::capsule owner(owned.release(), [](void* vector) noexcept {
    const std::unique_ptr<std::vector<T>> released(static_cast<std::vector<T>*>(vector));
  });
  return nanobind::ndarray<nanobind::numpy, T>(view.data(), {view.size()}, owner).cast();
}

}  // namespace tensorkeep::python
