#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "model/kernels.h"

namespace tensorkeep::model {

// A perceptron with ReLU hidden layers and one linear output, run on a whole batch at a time. It
// holds the activations, and no parameters.
//
// A batch goes through StartBatch, Forward, Backward and SetGradients, in that order. Forward and
// Backward may run concurrently for different records, and SetGradients for different layers.
class Mlp {
 public:
  // Each layer's weight, a row-major [units, inputs] matrix, and then its bias. The output layer
  // has no bias.
  using Parameters = std::span<const std::span<const float>>;

  // `widths` are those of the input and of each hidden layer.
  Mlp(std::vector<size_t> widths, const Kernels& kernels);

  size_t input_width() const { return widths_.front(); }
  size_t layer_count() const { return widths_.size(); }

  // Returns the batch's input for the caller to fill: a row for each record.
  std::span<float> StartBatch(size_t records, bool with_backward);

  // Adds the outputs of the records [begin, end) to `outputs`, which has one for every record.
  void Forward(Parameters parameters, size_t begin, size_t end, std::span<float> outputs);

  // Takes the output gradients of the records [begin, end) back to the input.
  void Backward(Parameters parameters, size_t begin, size_t end,
                std::span<const float> output_gradients);

  // Valid once Backward has covered every record.
  std::span<const float> input_gradients() const { return deltas_.front(); }

  // Sets one layer's part of `gradients`, which are shaped like the parameters. Backward must have
  // covered every record.
  void SetGradients(Parameters parameters, size_t index, std::span<const float> output_gradients,
                    std::span<const std::span<float>> gradients) const;

 private:
  bool IsOutput(size_t index) const { return index + 1 == widths_.size(); }
  Layer LayerAt(Parameters parameters, size_t index, size_t begin, size_t end) const;

  std::vector<size_t> widths_;
  Kernels kernels_;
  std::vector<std::vector<float>> activations_;  // Each layer's input: [records, width].
  std::vector<std::vector<float>> deltas_;       // The activations' gradients.
};

}  // namespace tensorkeep::model
