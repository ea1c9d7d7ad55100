// Highway compiles this file once for each instruction set. A lane never meets another, and nothing
// is fused, so the vectors' width makes no difference to the bits.

#include "model/interactions.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/interactions.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::model::interactions::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using hn::Add, hn::LoadU, hn::Mul, hn::Set, hn::StoreU, hn::Sub;

// Visits the widest vectors that fit, from `offset` on: visit(tag, offset).
template <size_t kCap = 16, class Visit>
void ForEachVector(size_t size, const Visit& visit, size_t offset = 0) {
  const hn::CappedTag<float, kCap> tag;
  for (; offset + hn::Lanes(tag) <= size; offset += hn::Lanes(tag)) visit(tag, offset);
  if constexpr (kCap > 1) ForEachVector<kCap == 4 ? 1 : kCap / 2>(size, visit, offset);
}

// Vector stores may alias anything, so the loops work from copies of the batch's pointers.
struct Features {
  explicit Features(const EmbeddedBatch& batch)
      : offsets(batch.records.offsets.data()),
        values(batch.records.values.data()),
        fields(batch.records.fields.data()),
        rows(batch.rows.data()),
        embeddings(batch.embeddings.data()),
        dim(batch.dim),
        input_width(batch.input_width) {}

  const uint32_t* offsets;
  const float* values;
  const uint32_t* fields;
  const uint32_t* rows;
  const float* embeddings;
  size_t dim;
  size_t input_width;
};

// Pairs each feature with the sum of those before it. That takes linear time like the usual
// "square of the sum minus the sum of squares", without its cancellation.
HWY_FLATTEN void Forward(const EmbeddedBatch& batch, size_t first, size_t last,
                         const Interactions& out) {
  const Features in(batch);
  for (size_t r = first; r < last; ++r) {
    float* const input = out.inputs.data() + (r * in.input_width);
    std::fill_n(input, in.input_width, 0.0F);
    ForEachVector(in.dim, [&](auto tag, size_t k) {
      auto sum = hn::Zero(tag);
      auto pairs = hn::Zero(tag);
      for (size_t i = in.offsets[r], end = in.offsets[r + 1]; i < end; ++i) {
        const auto term =
            Mul(Set(tag, in.values[i]), LoadU(tag, in.embeddings + (in.rows[i] * in.dim) + k));
        pairs = Add(pairs, Mul(term, sum));
        sum = Add(sum, term);
        if (in.input_width == 0) continue;
        float* const field = input + (in.fields[i] * in.dim) + k;
        StoreU(Add(LoadU(tag, field), term), tag, field);
      }
      StoreU(sum, tag, &out.sums[(r * in.dim) + k]);
      StoreU(pairs, tag, &out.pairs[(r * in.dim) + k]);
    });
  }
}

HWY_FLATTEN void Backward(const EmbeddedBatch& batch, const float* sums,
                          const InteractionGradients& from, float* gradients) {
  const Features in(batch);
  for (size_t r = 0; r < batch.records.size(); ++r) {
    const float* const input = from.inputs.data() + (r * in.input_width);
    const float slope = from.pairs[r];
    ForEachVector(in.dim, [&](auto tag, size_t k) {
      const auto sum = LoadU(tag, sums + (r * in.dim) + k);
      for (size_t i = in.offsets[r], end = in.offsets[r + 1]; i < end; ++i) {
        const size_t at = (in.rows[i] * in.dim) + k;
        const auto x = Set(tag, in.values[i]);
        const auto others = Sub(sum, Mul(x, LoadU(tag, in.embeddings + at)));
        auto gradient = Mul(Mul(Set(tag, slope), x), others);
        if (in.input_width > 0) {
          gradient = Add(gradient, Mul(x, LoadU(tag, input + (in.fields[i] * in.dim) + k)));
        }
        StoreU(Add(LoadU(tag, gradients + at), gradient), tag, gradients + at);
      }
    });
  }
}

}  // namespace
}  // namespace tensorkeep::model::interactions::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep::model {
namespace interactions {

HWY_EXPORT(Forward);
HWY_EXPORT(Backward);

auto BestForward() { return &HWY_DYNAMIC_DISPATCH(Forward); }
auto BestBackward() { return &HWY_DYNAMIC_DISPATCH(Backward); }

}  // namespace interactions

void ComputeInteractions(const EmbeddedBatch& batch, size_t begin, size_t end,
                         const Interactions& out) {
  interactions::BestForward()(batch, begin, end, out);
}

void AddEmbeddingGradients(const EmbeddedBatch& batch, std::span<const float> sums,
                           const InteractionGradients& from, std::span<float> gradients) {
  interactions::BestBackward()(batch, sums.data(), from, gradients.data());
}

}  // namespace tensorkeep::model
#endif
