#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/model_config.h"
#include "data/encode/minibatch.h"
#include "model/kernels.h"
#include "model/mlp.h"
#include "tensorkeep/status.h"

namespace tensorkeep::model {

// The probability, or the standardized value, that a model's output stands for.
double PredictionOf(Objective objective, double output);

// In its own unit, a regression's label is mean + scale * the minibatch's. 0 and 1 when binary.
struct LabelUnit {
  double Of(double value) const { return mean + (scale * value); }

  double mean = 0;
  double scale = 1;
};

// The error for a model whose outputs or gradients are NaN or Inf.
absl::Status Diverged(const ModelConfig& config);

// Each output's probability, or its value in the label's own unit.
absl::StatusOr<std::vector<double>> ScoresOf(std::span<const float> outputs,
                                             const ModelConfig& config, LabelUnit unit);

// What a model computes on. It refers to the caller's memory.
struct ModelBatch {
  const data::Minibatch& records;
  // For each of the records' features, its row in the tables among `parameters`.
  std::span<const uint32_t> rows;
  // In the order of ModelTensors(): a dense tensor's values, or a table's rows for this batch.
  std::span<const std::span<const float>> parameters;
};

// The arithmetic of the built-in models. Each adds one term to the output of the one before:
//
//   lr      bias + sum of x[i] * weights[i]
//   fm      + sum over pairs i < j of x[i] * x[j] * dot(embeddings[i], embeddings[j])
//   deepfm  + mlp(for each field, the sum of its x[i] * embeddings[i])
//
// A result's bits depend on the batch alone, and not on the threads that a large one is spread
// over. A Model keeps only scratch memory, which it reuses, so it is not thread-safe.
class Model {
 public:
  // ModelTensors() must accept `config` and `field_count`.
  Model(const ModelConfig& config, uint32_t field_count,
        const Kernels& kernels = SupportedKernels().back());

  // Each record's logit or standardized value. Valid until the next call.
  std::span<const float> Forward(const ModelBatch& batch);

  std::span<const float> outputs() const { return outputs_; }  // Of the last batch.

  // Returns the sum of the records' losses, and sets `gradients`, which are shaped like the
  // parameters, to the gradient of their mean.
  double LossAndGradients(const ModelBatch& batch, std::span<const std::span<float>> gradients);

 private:
  EmbeddedBatch Embedded(const ModelBatch& batch) const;

  void StartBatch(const ModelBatch& batch, bool with_backward);
  void ForwardRecords(const ModelBatch& batch, size_t begin, size_t end);

  void SetLinearGradients(const ModelBatch& batch,
                          std::span<const std::span<float>> gradients) const;
  void SetEmbeddingGradients(const ModelBatch& batch, std::span<float> gradients) const;

  Kernels kernels_;
  Objective objective_;
  size_t dim_;  // 0 for lr.
  std::optional<Mlp> mlp_;

  std::vector<float> outputs_;
  std::vector<float> output_gradients_;
  std::vector<double> losses_;

  // The memory behind the batch's Interactions. `inputs_` is in the perceptron.
  std::span<float> inputs_;
  std::vector<float> sums_;
  std::vector<float> pairs_;
};

}  // namespace tensorkeep::model
