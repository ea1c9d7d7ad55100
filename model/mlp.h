#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tensorkeep::model {

// A perceptron with ReLU hidden layers and one linear output, run on a whole batch at a time. It
// holds the activations, and no parameters.
//
// The parameters are each layer's weight, a row-major [outputs, inputs] matrix, and then its bias.
// The output layer has no bias.
class Mlp {
 public:
  using Parameters = std::span<const std::span<const float>>;

  // `widths` are those of the input and of each hidden layer.
  explicit Mlp(std::vector<size_t> widths);

  size_t input_width() const { return widths_.front(); }
  size_t layer_count() const { return widths_.size(); }

  // Starts a batch. Returns its input for the caller to fill: a row for each record.
  std::span<float> StartBatch(size_t records, bool with_backward);

  // These work on the records [begin, end), and may run at once for different records.

  // Adds each record's output to `outputs`.
  void Forward(Parameters parameters, size_t begin, size_t end, std::span<float> outputs);
  // Follows Forward.
  void Backward(Parameters parameters, size_t begin, size_t end,
                std::span<const float> output_gradients);

  // These follow Backward for all records, and may run at once.

  std::span<const float> input_gradients() const { return deltas_.front(); }
  // Sets the layer's among `gradients`, which are shaped like the parameters.
  void SetGradients(size_t layer, std::span<const float> output_gradients,
                    std::span<const std::span<float>> gradients) const;

 private:
  std::span<float> Rows(std::vector<std::vector<float>>& of, size_t layer, size_t begin,
                        size_t end) const;

  std::vector<size_t> widths_;
  std::vector<std::vector<float>> activations_;  // By width: [records, width].
  std::vector<std::vector<float>> deltas_;       // Their gradients.
};

}  // namespace tensorkeep::model
