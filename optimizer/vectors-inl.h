// The loop that cuts a row into vectors; private to this folder. Highway includes this file once
// for each instruction set, and toggles its guard.
#if defined(TENSORKEEP_OPTIMIZER_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_OPTIMIZER_VECTORS_INL_H
#undef TENSORKEEP_OPTIMIZER_VECTORS_INL_H
#else
#define TENSORKEEP_OPTIMIZER_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr size_t kMaxLanes = 16;

// Visits the vectors of at most kCap lanes that fit from `offset` on. Returns where they end.
template <size_t kCap, class Visit>
size_t VisitWhileFits(size_t width, size_t offset, const Visit& visit) {
  const hn::CappedTag<float, kCap> tag;
  const size_t end = width - (width % hn::Lanes(tag));
  for (; offset < end; offset += hn::Lanes(tag)) visit(tag, offset);
  return end;
}

// Calls visit(tag, offset) to cover `width` floats once, in order. The tail takes narrower vectors,
// so nothing past it is touched.
template <class Visit>
void CoverWithVectors(size_t width, const Visit& visit) {
  size_t done = VisitWhileFits<kMaxLanes>(width, 0, visit);
  if (done == width) return;
  if constexpr (HWY_LANES(float) > 8) done = VisitWhileFits<8>(width, done, visit);
  if constexpr (HWY_LANES(float) > 4) done = VisitWhileFits<4>(width, done, visit);
  if constexpr (HWY_LANES(float) > 1) VisitWhileFits<1>(width, done, visit);
}

}  // namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
