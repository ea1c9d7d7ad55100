#include "worker/model_runner.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "core/floats.h"
#include "core/id_set.h"
#include "model/model.h"
#include "model/tensors.h"

namespace tensorkeep::worker {
namespace {

// The parameters that one batch needs, and their gradients, in memory that is kept between batches.
class WorkingSet {
 public:
  explicit WorkingSet(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      Entry& entry = entries_.emplace_back(Entry{.tensor = tensor});
      if (!tensor.spec().is_table()) entry.dense.emplace(tensor);
    }
  }

  // Pulls the batch's parameters, which last until the next pull.
  absl::StatusOr<model::ModelBatch> Pull(Client& client, const data::Minibatch& batch, ReadAt at,
                                         Precision transfer) {
    ids_.Find(batch.ids);
    Reads reads;
    reads.Transfer(transfer);
    for (Entry& entry : entries_) {
      if (entry.dense) {
        reads.Dense(*entry.dense);
      } else {
        entry.rows.resize(ids_.ids().size() * entry.tensor.spec().elements());
        reads.Rows(entry.tensor, ids_.ids(), entry.rows);
      }
    }
    TK_RETURN_IF_ERROR(client.Pull(reads, at).status());
    parameters_.clear();
    for (const Entry& entry : entries_) parameters_.push_back(entry.values());
    return model::ModelBatch{batch, ids_.positions(), parameters_};
  }

  absl::StatusOr<bool> LookAhead(Client& client, const data::Minibatch& batch) const {
    const DistinctIds distinct(batch.ids);
    std::vector<UpcomingRows> rows;
    for (const Entry& entry : entries_) {
      if (!entry.dense) rows.push_back({entry.tensor, distinct.ids()});
    }
    return client.LookAhead(rows);
  }

  // Room for the gradients of what was last pulled.
  std::span<const std::span<float>> Gradients() {
    gradients_.clear();
    for (Entry& entry : entries_) {
      entry.gradient.resize(entry.values().size());
      gradients_.emplace_back(entry.gradient);
    }
    return gradients_;
  }

  absl::Status PushGradients(Client& client, const PushId& id, Precision transfer) const {
    Update update;
    update.Transfer(transfer);
    for (const Entry& entry : entries_) {
      if (entry.dense) {
        update.Gradient(entry.tensor, entry.gradient);
      } else {
        update.Gradient(entry.tensor, ids_.ids(), entry.gradient);
      }
    }
    return client.Push(update, id).status();
  }

 private:
  struct Entry {
    std::span<const float> values() const { return dense ? dense->values() : rows; }

    Tensor tensor;
    std::optional<DenseCopy> dense;
    std::vector<float> rows;  // For a table: a row for each distinct id.
    std::vector<float> gradient;
  };

  DistinctIds ids_;
  std::vector<Entry> entries_;
  std::vector<std::span<const float>> parameters_;
  std::vector<std::span<float>> gradients_;
};

}  // namespace

struct ModelRunner::State {
  absl::StatusOr<model::ModelBatch> Pull(const data::Minibatch& batch, ReadAt at,
                                         Precision transfer) {
    uint32_t highest_field = 0;
    for (const uint32_t field : batch.fields) highest_field = std::max(highest_field, field);
    if (highest_field >= input.field_count) {
      return absl::InvalidArgumentError(
          absl::StrCat("a record has field ", highest_field, ", but the model has only ",
                       input.field_count, " fields: read the data with the model's encoding"));
    }
    return working_set.Pull(client, batch, at, transfer);
  }

  model::LabelUnit unit() const {
    if (config.objective == Objective::kBinary) return {};
    return {input.label_mean, input.label_scale};
  }

  Client& client;
  ModelConfig config;
  ModelInput input;
  model::Model model;
  WorkingSet working_set;
};

absl::StatusOr<std::unique_ptr<ModelRunner>> ModelRunner::Create(Client& client,
                                                                 const ModelConfig& config,
                                                                 const ModelInput& input) {
  TK_ASSIGN_OR_RETURN(const std::vector<TensorSpec> specs,
                      model::ModelTensors(config, input.field_count));
  std::vector<Tensor> tensors;
  for (const TensorSpec& spec : specs) {
    TK_ASSIGN_OR_RETURN(Tensor tensor, client.Declare(spec));
    tensors.push_back(std::move(tensor));
  }
  return std::unique_ptr<ModelRunner>(new ModelRunner(std::make_unique<State>(
      State{client, config, input, model::Model(config, input.field_count), WorkingSet(tensors)})));
}

ModelRunner::ModelRunner(std::unique_ptr<State> state) : state_(std::move(state)) {}

ModelRunner::~ModelRunner() = default;

absl::StatusOr<double> ModelRunner::Train(const data::Minibatch& batch, ReadAt at, PushId id) {
  if (auto* slot = std::get_if<StepSlot>(&id)) slot->records = static_cast<int64_t>(batch.size());
  const Precision transfer = state_->config.transfer;
  TK_ASSIGN_OR_RETURN(const model::ModelBatch pulled, state_->Pull(batch, at, transfer));
  if (batch.size() == 0) {
    TK_RETURN_IF_ERROR(state_->client.Push(Update(), id).status());
    return 0.0;
  }

  const std::span<const std::span<float>> gradients = state_->working_set.Gradients();
  const double loss = state_->model.LossAndGradients(pulled, gradients);
  const auto finite = [](std::span<const float> gradient) {
    return AllFinite(std::as_bytes(gradient));
  };
  if (!std::isfinite(loss) || !std::ranges::all_of(gradients, finite)) {
    return model::Diverged(state_->config);
  }
  TK_RETURN_IF_ERROR(state_->working_set.PushGradients(state_->client, id, transfer));
  if (state_->config.objective == Objective::kBinary) return loss;
  return 2 * loss * state_->input.label_scale * state_->input.label_scale;
}

absl::StatusOr<bool> ModelRunner::LookAhead(const data::Minibatch& batch) {
  return state_->working_set.LookAhead(state_->client, batch);
}

absl::Status ModelRunner::AppendScores(const data::Minibatch& batch,
                                       std::vector<float>& triples) const {
  const model::LabelUnit unit = state_->unit();
  TK_ASSIGN_OR_RETURN(
      const std::vector<double> scores,
      model::ScoresOf(state_->model.outputs().first(batch.size()), state_->config, unit));
  for (size_t r = 0; r < scores.size(); ++r) {
    triples.insert(triples.end(), {static_cast<float>(scores[r]),
                                   static_cast<float>(unit.Of(batch.labels[r])), batch.weight(r)});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> ModelRunner::Predict(const data::Minibatch& batch, ReadAt at) {
  TK_ASSIGN_OR_RETURN(const model::ModelBatch pulled, state_->Pull(batch, at, Precision::kFloat32));
  return model::ScoresOf(state_->model.Forward(pulled), state_->config, state_->unit());
}

absl::Status ModelRunner::Evaluate(const data::Minibatch& batch, ReadAt at,
                                   metrics::MetricsAccumulator& metrics) {
  TK_ASSIGN_OR_RETURN(const std::vector<double> scores, Predict(batch, at));
  for (size_t r = 0; r < scores.size(); ++r) {
    metrics.Add(scores[r], state_->unit().Of(batch.labels[r]), batch.weight(r));
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::worker
