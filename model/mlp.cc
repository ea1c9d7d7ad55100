#include "model/mlp.h"

#include <utility>

namespace tensorkeep::model {

Mlp::Mlp(std::vector<size_t> widths, const Kernels& kernels)
    : widths_(std::move(widths)),
      kernels_(kernels),
      activations_(widths_.size()),
      deltas_(widths_.size()) {}

std::span<float> Mlp::StartBatch(size_t records, bool with_backward) {
  for (size_t index = 0; index < widths_.size(); ++index) {
    activations_[index].resize(records * widths_[index]);
    if (with_backward) deltas_[index].resize(records * widths_[index]);
  }
  return activations_.front();
}

Layer Mlp::LayerAt(Parameters parameters, size_t index, size_t begin, size_t end) const {
  return {.records = end - begin,
          .inputs = widths_[index],
          .units = IsOutput(index) ? 1 : widths_[index + 1],
          .input = activations_[index].data() + (begin * widths_[index]),
          .weight = parameters[2 * index].data(),
          .bias = IsOutput(index) ? nullptr : parameters[(2 * index) + 1].data()};
}

void Mlp::Forward(Parameters parameters, size_t begin, size_t end, std::span<float> outputs) {
  for (size_t index = 0; index < widths_.size(); ++index) {
    const Layer layer = LayerAt(parameters, index, begin, end);
    float* const output = IsOutput(index) ? outputs.data() : activations_[index + 1].data();
    kernels_.layer_output(layer, output + (begin * layer.units));
  }
}

void Mlp::Backward(Parameters parameters, size_t begin, size_t end,
                   std::span<const float> output_gradients) {
  const float* above = output_gradients.data() + begin;
  for (size_t index = widths_.size(); index-- > 0;) {
    float* const deltas = deltas_[index].data() + (begin * widths_[index]);
    kernels_.input_gradients(LayerAt(parameters, index, begin, end), above,
                             /*rectified=*/index > 0, deltas);
    above = deltas;
  }
}

void Mlp::SetGradients(Parameters parameters, size_t index, std::span<const float> output_gradients,
                       std::span<const std::span<float>> gradients) const {
  const float* const deltas = IsOutput(index) ? output_gradients.data() : deltas_[index + 1].data();
  float* const bias = IsOutput(index) ? nullptr : gradients[(2 * index) + 1].data();
  kernels_.parameter_gradients(LayerAt(parameters, index, 0, output_gradients.size()), deltas,
                               gradients[2 * index].data(), bias);
}

}  // namespace tensorkeep::model
