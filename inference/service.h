#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/system.h"
#include "inference/tensors.h"
#include "model/scorer.h"
#include "proto/inference.pb.h"
#include "serving/served_model.h"

namespace tensorkeep::inference {

// Which model a call is about.
struct ModelPath {
  std::string_view name = kModelName;
  std::string_view version;  // Empty: the one being served.
};

struct Scores {
  std::string RawValues() const {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
  }

  InferRequest request;  // Without its columns.
  Version version = 0;
  std::vector<float> values;
};

// The Open Inference Protocol on a served model, whatever carries it. Each call reads one version.
// An unknown model or version is NOT_FOUND, and before the first checkpoint calls are UNAVAILABLE.
// Thread-safe.
class InferenceService {
 public:
  // `model` must outlive this. `date_order` is for dates that do not tell their own.
  InferenceService(const serving::ServedModel& model, std::optional<DateOrder> date_order)
      : model_(model), date_order_(date_order) {}

  static ::inference::ServerMetadataResponse DescribeServer();
  absl::StatusOr<::inference::ModelMetadataResponse> DescribeModel(ModelPath name);

  // OK if the model can score.
  absl::Status CheckReady(ModelPath name = {}) { return Open(name).status(); }

  // A parsed request may be many times its size, so only a few calls have a turn at a time.
  class Turn {
   public:
    explicit Turn(InferenceService& service);  // Waits for one.
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    InferenceService& service_;
  };

  // Calls `parse` once the model has been found.
  absl::StatusOr<Scores> Infer(const Turn& turn, ModelPath name,
                               absl::FunctionRef<absl::StatusOr<InferRequest>()> parse);

 private:
  struct OpenModel {
    std::unique_ptr<ps::CheckpointView> view;
    std::shared_ptr<const model::Scorer> scorer;
  };

  absl::StatusOr<OpenModel> Open(ModelPath name);
  absl::StatusOr<std::shared_ptr<const model::Scorer>> ScorerOf(serving::CheckpointId id,
                                                                const ps::CheckpointView& view);

  const serving::ServedModel& model_;
  const std::optional<DateOrder> date_order_;

  base::Mutex mutex_;
  base::CondVar turn_ended_;
  int free_turns_ ABSL_GUARDED_BY(mutex_) = 8 * static_cast<int>(base::UsableCpuCount());
  // Of the last few checkpoints that were asked for, newest first.
  std::deque<std::pair<serving::CheckpointId, std::shared_ptr<const model::Scorer>>> scorers_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::inference
