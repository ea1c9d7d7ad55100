#include "model/mlp.h"

#include <algorithm>
#include <utility>

#include "core/floats.h"
#include "model/matrix.h"

namespace tensorkeep::model {
namespace {

void AddBiasAndRectify(std::span<const float> bias, std::span<float> rows) {
  for (size_t start = 0; start < rows.size(); start += bias.size()) {
    for (size_t unit = 0; unit < bias.size(); ++unit) {
      const float sum = rows[start + unit] + bias[unit];
      rows[start + unit] = sum < 0 ? 0 : sum;  // Lets NaN through, so that divergence shows.
    }
  }
}

void BackThroughRectifier(std::span<const float> activations, std::span<float> deltas) {
  for (size_t i = 0; i < deltas.size(); ++i) deltas[i] = activations[i] > 0 ? deltas[i] : 0;
}

}  // namespace

Mlp::Mlp(std::vector<size_t> widths)
    : widths_(std::move(widths)), activations_(widths_.size()), deltas_(widths_.size()) {}

std::span<float> Mlp::StartBatch(size_t records, bool with_backward) {
  for (size_t layer = 0; layer < widths_.size(); ++layer) {
    activations_[layer].resize(records * widths_[layer]);
    if (with_backward) deltas_[layer].resize(records * widths_[layer]);
  }
  return activations_.front();
}

std::span<float> Mlp::Rows(std::vector<std::vector<float>>& of, size_t layer, size_t begin,
                           size_t end) const {
  return std::span(of[layer]).subspan(begin * widths_[layer], (end - begin) * widths_[layer]);
}

void Mlp::Forward(Parameters parameters, size_t begin, size_t end, std::span<float> outputs) {
  for (size_t layer = 0; layer < widths_.size(); ++layer) {
    const auto inputs = MatrixView::Of(Rows(activations_, layer, begin, end), widths_[layer]);
    const auto weight = MatrixView::Of(parameters[2 * layer], widths_[layer]);
    if (layer + 1 == widths_.size()) {
      AddProduct(inputs, weight.Transposed(), outputs.subspan(begin, end - begin));
    } else {
      const std::span<float> next = Rows(activations_, layer + 1, begin, end);
      SetToProduct(inputs, weight.Transposed(), next);
      AddBiasAndRectify(parameters[(2 * layer) + 1], next);
    }
  }
}

void Mlp::Backward(Parameters parameters, size_t begin, size_t end,
                   std::span<const float> output_gradients) {
  std::span<const float> next = output_gradients.subspan(begin, end - begin);
  for (size_t layer = widths_.size(); layer-- > 0;) {
    const auto weight = MatrixView::Of(parameters[2 * layer], widths_[layer]);
    const std::span<float> deltas = Rows(deltas_, layer, begin, end);
    SetToProduct(MatrixView::Of(next, weight.rows), weight, deltas);
    if (layer > 0) BackThroughRectifier(Rows(activations_, layer, begin, end), deltas);
    next = deltas;
  }
}

void Mlp::SetGradients(size_t layer, std::span<const float> output_gradients,
                       std::span<const std::span<float>> gradients) const {
  const bool last = layer + 1 == widths_.size();
  const auto next = last ? MatrixView::Of(output_gradients, 1)
                         : MatrixView::Of(deltas_[layer + 1], widths_[layer + 1]);
  if (next.rows == 0) std::ranges::fill(gradients[2 * layer], 0.0F);
  SetToProduct(next.Transposed(), MatrixView::Of(activations_[layer], widths_[layer]),
               gradients[2 * layer]);
  if (last) return;
  const std::span<float> bias = gradients[(2 * layer) + 1];
  std::ranges::fill(bias, 0.0F);
  for (size_t r = 0; r < next.rows; ++r) AddFloats(bias.data(), next.At(r, 0), bias.size());
}

}  // namespace tensorkeep::model
