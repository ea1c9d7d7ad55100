#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// The vector arithmetic of FM and DeepFM. Every matrix is row-major, and may have any alignment. A
// feature's "term" is its value times its embedding.
namespace tensorkeep::model {

// A minibatch's features, in the form of data::Minibatch, with the embeddings that they name.
struct EmbeddedBatch {
  const uint32_t* offsets;
  const float* values;
  const uint32_t* fields;
  const uint32_t* rows;  // For each feature, its row in `embeddings`.
  const float* embeddings;
  size_t dim;
  size_t input_width;  // The perceptron's: the fields times `dim`. 0 if there is no perceptron.
};

// What the forward pass computes from the embeddings.
struct Interactions {
  float* sums;    // [records, dim]: the sum of the terms.
  float* pairs;   // [records, dim]: the sum of the terms' products, over all pairs of features.
  float* inputs;  // [records, input_width]: the sum of each field's terms.
};

// What the backward pass needs to find the embeddings' gradients.
struct InteractionGradients {
  const float* sums;    // Interactions::sums, from the forward pass.
  const float* pairs;   // [records]: the gradient that a record's `dim` pair sums share.
  const float* inputs;  // [records, input_width]: the gradient of the perceptron's input.
};

// One layer of the perceptron, applied to some records.
struct Layer {
  size_t records;
  size_t inputs;
  size_t units;
  const float* input;   // [records, inputs].
  const float* weight;  // [units, inputs].
  const float* bias;    // [units]. Null in the output layer, which also has no ReLU.
};

// The kernels as compiled for one CPU level. All are thread-safe.
//
// A result's bits depend only on its operands, and on `fused`: not on the vectors' width, the
// caches' size or the alignment. A record's results do not depend on the other records.
struct Kernels {
  const char* level;  // "baseline", "avx2" or "avx512".
  bool fused;         // Whether the layers' products use fused multiply-add.

  // Sets the rows of `out` for the records [begin, end).
  void (*interactions)(const EmbeddedBatch& batch, size_t begin, size_t end,
                       const Interactions& out);
  // Adds the records' gradients to `gradients`, which are shaped like the embeddings.
  void (*embedding_gradients)(const EmbeddedBatch& batch, size_t records,
                              const InteractionGradients& from, float* gradients);

  // A hidden layer sets `output`, which is [records, units]. The output layer adds to it.
  void (*layer_output)(const Layer& layer, float* output);
  // Given `deltas`, the gradient of the layer's output before its ReLU, sets the gradient of its
  // input. If `rectified`, the input came from a ReLU, and the gradient is taken through that too.
  void (*input_gradients)(const Layer& layer, const float* deltas, bool rectified,
                          float* gradients);
  // Given `deltas`, sets the gradients of the layer's weight and, if it has one, of its bias.
  void (*parameter_gradients)(const Layer& layer, const float* deltas, float* weight, float* bias);
};

// The levels that this build has and this CPU runs, from the baseline to the widest.
std::span<const Kernels> SupportedKernels();

}  // namespace tensorkeep::model
