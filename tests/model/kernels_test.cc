#include "model/kernels.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

namespace tensorkeep::model {
namespace {

using Floats = std::vector<float>;

// Their sums and products round, so that a change of order shows.
Floats Fractions(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Floats values(count);
  for (float& value : values) value = (static_cast<float>(random() % 2001) - 1000) / 701;
  return values;
}

// A matrix in either layout.
struct Strided {
  const float* data;
  size_t row_step;
  size_t column_step;
};

// Adds left * right to `sums` in the order that stored models were trained with: an element's terms
// one by one, in runs of 256.
Floats PlainProduct(bool fused, Strided left, Strided right, size_t depth, size_t columns,
                    Floats sums) {
  for (size_t i = 0; i < sums.size(); ++i) {
    float run = 0;
    for (size_t k = 0; k < depth; ++k) {
      const float a = left.data[(i / columns * left.row_step) + (k * left.column_step)];
      const float b = right.data[(k * right.row_step) + (i % columns * right.column_step)];
      run = fused ? std::fma(a, b, run) : run + (a * b);
      if (k % 256 != 255 && k + 1 != depth) continue;
      sums[i] += run;
      run = 0;
    }
  }
  return sums;
}

// Checks the three products of a layer, each as a [rows, depth] matrix times a [depth, columns].
void CheckProducts(const Kernels& kernels, size_t rows, size_t depth, size_t columns) {
  const Floats left = Fractions(rows * depth, 1);
  const Floats right = Fractions(depth * columns, 2);
  const Floats before = Fractions(rows * columns, 3);
  const auto plain = [&](Strided a, Strided b, const Floats& sums) {
    return PlainProduct(kernels.fused, a, b, depth, columns, sums);
  };

  Floats result = before;
  kernels.layer_output({rows, depth, columns, left.data(), right.data(), nullptr}, result.data());
  EXPECT_EQ(result, plain({left.data(), depth, 1}, {right.data(), 1, depth}, before));

  const Floats zeros(before.size());
  kernels.input_gradients({rows, columns, depth, nullptr, right.data(), nullptr}, left.data(),
                          /*rectified=*/false, result.data());
  EXPECT_EQ(result, plain({left.data(), depth, 1}, {right.data(), columns, 1}, zeros));

  kernels.parameter_gradients({depth, columns, rows, right.data(), nullptr, nullptr}, left.data(),
                              result.data(), nullptr);
  EXPECT_EQ(result, plain({left.data(), 1, rows}, {right.data(), columns, 1}, zeros));
}

TEST(Kernels, EveryLevelSumsAProductInOneOrderWhateverItsShape) {
  for (const Kernels& kernels : SupportedKernels()) {
    for (const size_t rows : {1, 2, 6, 17}) {
      for (const size_t depth : {1, 9, 128, 259, 530}) {
        for (const size_t columns : {1, 7, 16, 27, 32, 64, 71, 119}) {
          SCOPED_TRACE(testing::Message()
                       << kernels.level << ": " << rows << " x " << depth << " x " << columns);
          CheckProducts(kernels, rows, depth, columns);
        }
      }
    }
  }
}

TEST(Kernels, AHiddenLayerRectifiesAndLetsNanThrough) {
  const Floats input = {3, -3, NAN};
  const float weight = 2;
  const float bias = 1;
  for (const Kernels& kernels : SupportedKernels()) {
    Floats output(3, 5);
    kernels.layer_output({3, 1, 1, input.data(), &weight, &bias}, output.data());
    EXPECT_THAT(output, testing::ElementsAre(7, 0, testing::IsNan())) << kernels.level;
  }
}

// Every output of both passes, for two records of two fields with a row that repeats.
std::vector<Floats> InteractionsAndGradients(const Kernels& kernels, size_t dim) {
  const std::vector<uint32_t> offsets = {0, 3, 5};
  const Floats values = {0.3F, 1, -1.7F, 1, 0.9F};
  const std::vector<uint32_t> fields = {0, 1, 1, 0, 1};
  const std::vector<uint32_t> rows = {0, 1, 2, 2, 0};
  const Floats embeddings = Fractions(3 * dim, 4);
  const EmbeddedBatch batch{offsets.data(),    values.data(), fields.data(), rows.data(),
                            embeddings.data(), dim,           2 * dim};
  const Floats slopes = {0.1F, -0.7F};
  Floats sums(2 * dim);
  Floats pairs(2 * dim);
  Floats inputs(4 * dim, NAN);
  Floats gradients(3 * dim);
  kernels.interactions(batch, 0, 2, {sums.data(), pairs.data(), inputs.data()});
  kernels.embedding_gradients(batch, 2, {sums.data(), slopes.data(), inputs.data()},
                              gradients.data());
  return {sums, pairs, inputs, gradients};
}

TEST(Kernels, EveryLevelGivesTheSameInteractions) {
  for (size_t dim = 1; dim <= 47; ++dim) {
    const std::vector<Floats> expected = InteractionsAndGradients(SupportedKernels().front(), dim);
    for (const Kernels& kernels : SupportedKernels()) {
      EXPECT_EQ(InteractionsAndGradients(kernels, dim), expected) << kernels.level << ", " << dim;
    }
  }
}

}  // namespace
}  // namespace tensorkeep::model
