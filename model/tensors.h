#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/model_config.h"
#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep::model {

// Positions in the result of ModelTensors().
inline constexpr size_t kBiasTensor = 0;
inline constexpr size_t kWeightsTensor = 1;
inline constexpr size_t kEmbeddingsTensor = 2;  // FM and DeepFM.
inline constexpr size_t kFirstMlpTensor = 3;    // DeepFM. The rest follow in Mlp's order.

// A built-in model's parameters, with their initializers and optimizers. Refuses an invalid config,
// and a model too large for the data's fields.
absl::StatusOr<std::vector<TensorSpec>> ModelTensors(const ModelConfig& config,
                                                     uint32_t field_count);

}  // namespace tensorkeep::model
