#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tensorkeep {

// A perceptron with ReLU hidden layers and one linear output, run on a whole batch at a time. It
// holds the activations, and no parameters.
//
// The parameters are each layer's weight, a row-major [outputs, inputs] matrix, and then its bias.
// The output layer has no bias.
class Mlp {
 public:
  // `widths` are those of the input and of each hidden layer.
  explicit Mlp(std::vector<size_t> widths);

  size_t input_width() const { return widths_.front(); }

  // Starts a batch. Returns its input for the caller to fill: a row for each record.
  std::span<float> StartBatch(size_t records);

  // Adds each record's output to `outputs`.
  void Forward(std::span<const std::span<const float>> parameters, std::span<float> outputs);

  // Follows Forward, once. Adds to `gradients`, which are shaped like the parameters, and returns
  // the gradient of the input.
  std::span<const float> Backward(std::span<const std::span<const float>> parameters,
                                  std::span<const float> output_gradients,
                                  std::span<const std::span<float>> gradients);

 private:
  std::vector<size_t> widths_;
  std::vector<std::vector<float>> activations_;  // By width: [records, width].
  std::vector<std::vector<float>> deltas_;       // The gradients of the hidden activations.
};

}  // namespace tensorkeep
