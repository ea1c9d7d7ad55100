#include "worker/mlp.h"

#include <utility>

#include "worker/matrix.h"

namespace tensorkeep {
namespace {

void AddBiasAndRectify(std::span<const float> bias, std::span<float> rows) {
  for (size_t start = 0; start < rows.size(); start += bias.size()) {
    for (size_t unit = 0; unit < bias.size(); ++unit) {
      const float sum = rows[start + unit] + bias[unit];
      rows[start + unit] = sum < 0 ? 0 : sum;  // Lets NaN through, so that divergence shows.
    }
  }
}

// The reverse of AddBiasAndRectify.
void BackThroughRectifier(std::span<const float> activations, std::span<float> deltas,
                          std::span<float> bias_gradient) {
  for (size_t start = 0; start < deltas.size(); start += bias_gradient.size()) {
    for (size_t unit = 0; unit < bias_gradient.size(); ++unit) {
      float& delta = deltas[start + unit];
      delta = activations[start + unit] > 0 ? delta : 0;
      bias_gradient[unit] += delta;
    }
  }
}

}  // namespace

Mlp::Mlp(std::vector<size_t> widths)
    : widths_(std::move(widths)), activations_(widths_.size()), deltas_(widths_.size()) {}

std::span<float> Mlp::StartBatch(size_t records) {
  for (size_t layer = 0; layer < widths_.size(); ++layer) {
    activations_[layer].resize(records * widths_[layer]);
  }
  return activations_.front();
}

void Mlp::Forward(std::span<const std::span<const float>> parameters, std::span<float> outputs) {
  for (size_t layer = 0; layer < widths_.size(); ++layer) {
    const auto inputs = MatrixView::Of(activations_[layer], widths_[layer]);
    const auto weight = MatrixView::Of(parameters[2 * layer], widths_[layer]);
    if (layer + 1 == widths_.size()) {
      AddProduct(inputs, weight.Transposed(), outputs);
    } else {
      SetToProduct(inputs, weight.Transposed(), activations_[layer + 1]);
      AddBiasAndRectify(parameters[(2 * layer) + 1], activations_[layer + 1]);
    }
  }
}

std::span<const float> Mlp::Backward(std::span<const std::span<const float>> parameters,
                                     std::span<const float> output_gradients,
                                     std::span<const std::span<float>> gradients) {
  std::span<const float> next_deltas = output_gradients;
  for (size_t layer = widths_.size(); layer-- > 0;) {
    const size_t width = widths_[layer];
    const auto weight = MatrixView::Of(parameters[2 * layer], width);
    const auto next = MatrixView::Of(next_deltas, weight.rows);
    AddProduct(next.Transposed(), MatrixView::Of(activations_[layer], width), gradients[2 * layer]);
    // Nothing needs the input any more, so its gradient takes its place in the cache.
    std::vector<float>& deltas = layer == 0 ? activations_.front() : deltas_[layer];
    deltas.resize(activations_[layer].size());
    SetToProduct(next, weight, deltas);
    if (layer > 0) {
      BackThroughRectifier(activations_[layer], deltas, gradients[(2 * layer) - 1]);
    }
    next_deltas = deltas;
  }
  return next_deltas;
}

}  // namespace tensorkeep
