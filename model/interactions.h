#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "data/encode/minibatch.h"

// All that FM and DeepFM do with embeddings, in one pass each way. Every instruction set gives the
// same bits. Below, a feature's "term" is its value times its embedding.
namespace tensorkeep::model {

struct EmbeddedBatch {
  const data::Minibatch& records;
  std::span<const uint32_t> rows;  // For each feature, its row in `embeddings`.
  std::span<const float> embeddings;
  size_t dim;
  size_t input_width;  // Of the perceptron: the fields times `dim`. 0 if there is none.
};

struct Interactions {
  std::span<float> sums;    // [records, dim]: of the terms.
  std::span<float> pairs;   // [records, dim]: of the terms' products, over all pairs of features.
  std::span<float> inputs;  // [records, input_width]: the sum of each field's terms.
};

// For the records [begin, end).
void ComputeInteractions(const EmbeddedBatch& batch, size_t begin, size_t end,
                         const Interactions& out);

struct InteractionGradients {
  std::span<const float> pairs;   // [records]: the same for each of a record's `dim` values.
  std::span<const float> inputs;  // [records, input_width].
};

// Adds to `gradients`, which are shaped like the embeddings. `sums` are from the forward pass.
void AddEmbeddingGradients(const EmbeddedBatch& batch, std::span<const float> sums,
                           const InteractionGradients& from, std::span<float> gradients);

}  // namespace tensorkeep::model
