#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/model_config.h"
#include "data/encode/minibatch.h"
#include "metrics/accumulator.h"
#include "tensorkeep/client.h"
#include "tensorkeep/push_id.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::worker {

// What a model needs to know of the data's encoding.
struct ModelInput {
  uint32_t field_count = 1;
  // Regression: in its own unit, a minibatch's label is label_mean + label_scale * label.
  double label_mean = 0;
  double label_scale = 1;
};

// Trains and scores a built-in model whose parameters live on the shards. Not thread-safe.
//
// A call that finds the model diverged (NaN or Inf) pushes nothing, and fails with OUT_OF_RANGE
// and the advice to lower --lr. Repeating it cannot help.
class ModelRunner {
 public:
  // Declares the model's tensors. `client` must outlive the runner.
  static absl::StatusOr<std::unique_ptr<ModelRunner>> Create(Client& client,
                                                             const ModelConfig& config,
                                                             const ModelInput& input);
  ~ModelRunner();

  // Pulls at `at`, then pushes the gradient of the batch's mean loss as `id`. A StepSlot's
  // `records` is set here, from the batch; an empty batch makes an empty push. Returns the sum of
  // the records' losses: log losses, or squared errors in the label's own unit.
  absl::StatusOr<double> Train(const data::Minibatch& batch, ReadAt at, PushId id);

  // As Client::LookAhead, for the batch's rows.
  absl::StatusOr<bool> LookAhead(const data::Minibatch& batch);

  // Appends a score, a label and a weight for each record of the batch that has just been trained
  // on. The scores are those from before its push.
  absl::Status AppendScores(const data::Minibatch& batch, std::vector<float>& triples) const;

  // A score for each record: a probability, or a value in the label's own unit. Unlike training,
  // scoring always pulls exact rows.
  absl::StatusOr<std::vector<double>> Predict(const data::Minibatch& batch, ReadAt at);

  // Adds each record's score and label to `metrics`, both in the label's own unit.
  absl::Status Evaluate(const data::Minibatch& batch, ReadAt at,
                        metrics::MetricsAccumulator& metrics);

 private:
  struct State;
  explicit ModelRunner(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tensorkeep::worker
