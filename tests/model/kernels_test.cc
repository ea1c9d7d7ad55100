#include <absl/cleanup/cleanup.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "model/interactions.h"
#include "model/matrix.h"

namespace tensorkeep::model {
namespace {

using Floats = std::vector<float>;

template <class Check>
void OnEveryTarget(const Check& check) {
  const absl::Cleanup restore = [] { hwy::SetSupportedTargetsForTest(0); };
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
}

// Whole numbers, whose sums and products are exact in any order.
Floats SmallIntegers(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random() % 15) - 7;
  return values;
}

Floats PlainProduct(const MatrixView& left, const MatrixView& right, Floats sums) {
  for (size_t i = 0; i < sums.size(); ++i) {
    for (size_t k = 0; k < left.columns; ++k) {
      sums[i] += *left.At(i / right.columns, k) * *right.At(k, i % right.columns);
    }
  }
  return sums;
}

void CheckProducts(const MatrixView& left, const MatrixView& right) {
  const Floats before = SmallIntegers(left.rows * right.columns, 3);
  const Floats product = PlainProduct(left, right, Floats(before.size()));
  const Floats sum = PlainProduct(left, right, before);
  OnEveryTarget([&] {
    Floats result = before;
    AddProduct(left, right, result);
    EXPECT_EQ(result, sum);
    SetToProduct(left, right, result);
    EXPECT_EQ(result, product);
  });
}

TEST(Matrix, ProductsAreRightForWholeAndPartialTilesInBothLayouts) {
  for (const size_t rows : {1, 6, 17}) {
    for (const size_t depth : {1, 128, 259}) {
      for (const size_t columns : {1, 7, 16, 27, 64, 71, 119}) {
        SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << columns);
        const Floats left = SmallIntegers(rows * depth, 1);
        const Floats right = SmallIntegers(depth * columns, 2);
        CheckProducts(MatrixView::Of(left, depth), MatrixView::Of(right, depth).Transposed());
        CheckProducts(MatrixView::Of(left, rows).Transposed(), MatrixView::Of(right, columns));
      }
    }
  }
}

// Every output of both passes, for two records of two fields with a row that repeats.
std::vector<Floats> InteractionsAndGradients(size_t dim) {
  const data::Minibatch records{.labels = {0, 0},
                                .offsets = {0, 3, 5},
                                .values = {0.3F, 1, -1.7F, 1, 0.9F},
                                .fields = {0, 1, 1, 0, 1}};
  const std::vector<uint32_t> rows = {0, 1, 2, 2, 0};
  Floats embeddings = SmallIntegers(3 * dim, 4);
  for (float& value : embeddings) value /= 3;
  const EmbeddedBatch batch{records, rows, embeddings, dim, 2 * dim};
  Floats sums(2 * dim);
  Floats pairs(2 * dim);
  Floats inputs(4 * dim, NAN);
  Floats gradients(3 * dim);
  ComputeInteractions(batch, 0, records.size(), {sums, pairs, inputs});
  AddEmbeddingGradients(batch, sums, {.pairs = Floats{0.1F, -0.7F}, .inputs = inputs}, gradients);
  return {sums, pairs, inputs, gradients};
}

TEST(Interactions, EveryInstructionSetGivesTheSameBits) {
  for (size_t dim = 1; dim <= 47; ++dim) {
    const std::vector<Floats> expected = InteractionsAndGradients(dim);
    OnEveryTarget([&] { EXPECT_EQ(InteractionsAndGradients(dim), expected) << "dim " << dim; });
  }
}

}  // namespace
}  // namespace tensorkeep::model
