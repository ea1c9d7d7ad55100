#include "worker/model.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "worker/loss.h"
#include "worker/model_tensors.h"

namespace tensorkeep {

Model::Model(const ModelConfig& config, uint32_t field_count)
    : objective_(config.objective), dim_(static_cast<size_t>(config.dim)) {
  if (config.kind != ModelKind::kDeepFm) return;
  std::vector<size_t> widths = {field_count * dim_};
  widths.insert(widths.end(), config.hidden.begin(), config.hidden.end());
  mlp_.emplace(std::move(widths));
}

std::span<const float> Model::Forward(const ModelBatch& batch) {
  ForwardLinear(batch);
  if (dim_ > 0) ForwardEmbeddings(batch);
  return outputs_;
}

double Model::LossAndGradients(const ModelBatch& batch,
                               std::span<const std::span<float>> gradients) {
  Forward(batch);
  const std::vector<float>& labels = batch.records.labels;
  double loss = 0;
  output_gradients_.resize(labels.size());
  for (size_t r = 0; r < labels.size(); ++r) {
    loss += LossOf(objective_, outputs_[r], labels[r]);
    const double error = PredictionOf(objective_, outputs_[r]) - labels[r];
    output_gradients_[r] = static_cast<float>(error / static_cast<double>(labels.size()));
  }

  for (const std::span<float> gradient : gradients) std::ranges::fill(gradient, 0.0F);
  BackwardLinear(batch, gradients);
  if (dim_ > 0) BackwardEmbeddings(batch, gradients);
  return loss;
}

void Model::ForwardLinear(const ModelBatch& batch) {
  const Minibatch& records = batch.records;
  const std::span<const float> weights = batch.parameters[kWeightsTensor];
  outputs_.resize(records.size());
  for (size_t r = 0; r < records.size(); ++r) {
    float output = batch.parameters[kBiasTensor][0];
    for (size_t i = records.offsets[r]; i < records.offsets[r + 1]; ++i) {
      output += records.values[i] * weights[batch.rows[i]];
    }
    outputs_[r] = output;
  }
}

void Model::BackwardLinear(const ModelBatch& batch,
                           std::span<const std::span<float>> gradients) const {
  const Minibatch& records = batch.records;
  const std::span<float> weights = gradients[kWeightsTensor];
  for (size_t r = 0; r < records.size(); ++r) {
    const float slope = output_gradients_[r];
    gradients[kBiasTensor][0] += slope;
    for (size_t i = records.offsets[r]; i < records.offsets[r + 1]; ++i) {
      weights[batch.rows[i]] += slope * records.values[i];
    }
  }
}

EmbeddedBatch Model::Embedded(const ModelBatch& batch) const {
  return {batch.records, batch.rows, batch.parameters[kEmbeddingsTensor], dim_,
          mlp_ ? mlp_->input_width() : 0};
}

void Model::ForwardEmbeddings(const ModelBatch& batch) {
  const size_t records = batch.records.size();
  sums_.resize(records * dim_);
  pairs_.resize(records * dim_);
  ComputeInteractions(Embedded(batch),
                      {sums_, pairs_, mlp_ ? mlp_->StartBatch(records) : std::span<float>()});
  for (size_t r = 0; r < records; ++r) {
    const auto pairs = std::span(pairs_).subspan(r * dim_, dim_);
    outputs_[r] += std::accumulate(pairs.begin(), pairs.end(), 0.0F);
  }
  if (mlp_) mlp_->Forward(batch.parameters.subspan(kFirstMlpTensor), outputs_);
}

void Model::BackwardEmbeddings(const ModelBatch& batch,
                               std::span<const std::span<float>> gradients) {
  InteractionGradients from = {.pairs = output_gradients_};
  if (mlp_) {
    from.inputs = mlp_->Backward(batch.parameters.subspan(kFirstMlpTensor), output_gradients_,
                                 gradients.subspan(kFirstMlpTensor));
  }
  AddEmbeddingGradients(Embedded(batch), sums_, from, gradients[kEmbeddingsTensor]);
}

}  // namespace tensorkeep
