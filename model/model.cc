#include "model/model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/parallel.h"
#include "base/text.h"
#include "core/errors.h"
#include "core/floats.h"
#include "model/tensors.h"

namespace tensorkeep::model {
namespace {

// So many records' activations stay in the cache from the forward pass to the backward one.
constexpr size_t kRecordsInARun = 256;

// The log loss, or half the squared error. Either way, its derivative by the output is the
// prediction minus the label.
double LossOf(Objective objective, double output, double label) {
  if (objective == Objective::kRegression) return (output - label) * (output - label) / 2;
  return std::max(output, 0.0) - (output * label) + std::log1p(std::exp(-std::abs(output)));
}

}  // namespace

double PredictionOf(Objective objective, double output) {
  return objective == Objective::kBinary ? 1 / (1 + std::exp(-output)) : output;
}

absl::Status Diverged(const ModelConfig& config) {
  return DivergedError(
      absl::StrCat("the model has diverged to NaN or Inf: train again with a lower --lr than ",
                   base::Shortest(config.learning_rate)));
}

absl::StatusOr<std::vector<double>> ScoresOf(std::span<const float> outputs,
                                             const ModelConfig& config, LabelUnit unit) {
  if (!AllFinite(std::as_bytes(outputs))) return Diverged(config);
  std::vector<double> scores;
  scores.reserve(outputs.size());
  for (const float output : outputs)
    scores.push_back(unit.Of(PredictionOf(config.objective, output)));
  return scores;
}

Model::Model(const ModelConfig& config, uint32_t field_count, const Kernels& kernels)
    : kernels_(kernels), objective_(config.objective), dim_(static_cast<size_t>(config.dim)) {
  if (config.kind != ModelKind::kDeepFm) return;
  std::vector<size_t> widths = {field_count * dim_};
  widths.insert(widths.end(), config.hidden.begin(), config.hidden.end());
  mlp_.emplace(std::move(widths), kernels);
}

std::span<const float> Model::Forward(const ModelBatch& batch) {
  StartBatch(batch, /*with_backward=*/false);
  base::ParallelFor(outputs_.size(), kRecordsInARun,
                    [&](size_t begin, size_t end) { ForwardRecords(batch, begin, end); });
  return outputs_;
}

double Model::LossAndGradients(const ModelBatch& batch,
                               std::span<const std::span<float>> gradients) {
  StartBatch(batch, /*with_backward=*/true);
  const std::vector<float>& labels = batch.records.labels;
  base::ParallelFor(labels.size(), kRecordsInARun, [&](size_t begin, size_t end) {
    ForwardRecords(batch, begin, end);
    for (size_t r = begin; r < end; ++r) {
      const double weight = batch.records.weight(r);
      losses_[r] = weight * LossOf(objective_, outputs_[r], labels[r]);
      const double error = weight * (PredictionOf(objective_, outputs_[r]) - labels[r]);
      output_gradients_[r] = static_cast<float>(error / static_cast<double>(labels.size()));
    }
    if (!mlp_) return;
    mlp_->Backward(batch.parameters.subspan(kFirstMlpTensor), begin, end, output_gradients_);
  });

  // A parameter's gradient is a sum over the records in order, so threads share out the tensors.
  const size_t layers = mlp_ ? mlp_->layer_count() : 0;
  const size_t tasks = layers + (dim_ > 0 ? 2 : 1);
  base::ParallelFor(tasks, labels.size() > kRecordsInARun ? 1 : tasks,
                    [&](size_t begin, size_t end) {
                      for (size_t task = begin; task < end; ++task) {
                        if (task < layers) {
                          mlp_->SetGradients(batch.parameters.subspan(kFirstMlpTensor), task,
                                             output_gradients_, gradients.subspan(kFirstMlpTensor));
                        } else if (task == layers) {
                          SetLinearGradients(batch, gradients);
                        } else {
                          SetEmbeddingGradients(batch, gradients[kEmbeddingsTensor]);
                        }
                      }
                    });
  return std::accumulate(losses_.begin(), losses_.end(), 0.0);
}

void Model::StartBatch(const ModelBatch& batch, bool with_backward) {
  const size_t records = batch.records.size();
  outputs_.resize(records);
  output_gradients_.resize(records);
  losses_.resize(records);
  sums_.resize(records * dim_);
  pairs_.resize(records * dim_);
  if (mlp_) inputs_ = mlp_->StartBatch(records, with_backward);
}

EmbeddedBatch Model::Embedded(const ModelBatch& batch) const {
  return {.offsets = batch.records.offsets.data(),
          .values = batch.records.values.data(),
          .fields = batch.records.fields.data(),
          .rows = batch.rows.data(),
          .embeddings = batch.parameters[kEmbeddingsTensor].data(),
          .dim = dim_,
          .input_width = mlp_ ? mlp_->input_width() : 0};
}

void Model::ForwardRecords(const ModelBatch& batch, size_t begin, size_t end) {
  const data::Minibatch& records = batch.records;
  const std::span<const float> weights = batch.parameters[kWeightsTensor];
  for (size_t r = begin; r < end; ++r) {
    float output = batch.parameters[kBiasTensor][0];
    for (size_t i = records.offsets[r]; i < records.offsets[r + 1]; ++i) {
      output += records.values[i] * weights[batch.rows[i]];
    }
    outputs_[r] = output;
  }
  if (dim_ == 0) return;
  kernels_.interactions(Embedded(batch), begin, end, {sums_.data(), pairs_.data(), inputs_.data()});
  for (size_t r = begin; r < end; ++r) {
    const auto pairs = std::span(pairs_).subspan(r * dim_, dim_);
    outputs_[r] += std::accumulate(pairs.begin(), pairs.end(), 0.0F);
  }
  if (mlp_) mlp_->Forward(batch.parameters.subspan(kFirstMlpTensor), begin, end, outputs_);
}

void Model::SetLinearGradients(const ModelBatch& batch,
                               std::span<const std::span<float>> gradients) const {
  const data::Minibatch& records = batch.records;
  const std::span<float> weights = gradients[kWeightsTensor];
  std::ranges::fill(weights, 0.0F);
  gradients[kBiasTensor][0] =
      std::accumulate(output_gradients_.begin(), output_gradients_.end(), 0.0F);
  for (size_t r = 0; r < records.size(); ++r) {
    const float slope = output_gradients_[r];
    for (size_t i = records.offsets[r]; i < records.offsets[r + 1]; ++i) {
      weights[batch.rows[i]] += slope * records.values[i];
    }
  }
}

void Model::SetEmbeddingGradients(const ModelBatch& batch, std::span<float> gradients) const {
  InteractionGradients from = {.sums = sums_.data(), .pairs = output_gradients_.data()};
  if (mlp_) from.inputs = mlp_->input_gradients().data();
  std::ranges::fill(gradients, 0.0F);
  kernels_.embedding_gradients(Embedded(batch), batch.records.size(), from, gradients.data());
}

}  // namespace tensorkeep::model
