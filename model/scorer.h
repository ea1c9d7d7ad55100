#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "core/model_config.h"
#include "core/read_options.h"
#include "data/encode/encoding.h"
#include "data/encode/text_column.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep::model {

// Scores raw records with one saved version of a built-in model, to the bits that `predict` gives.
// It holds the dense weights, and is given the rows at each call. Thread-safe.
class Scorer {
 public:
  // Copies out the weights of a table's rows, or of a dense tensor's slices.
  using Read = absl::FunctionRef<absl::Status(const TensorSpec&, std::span<const int64_t> ids,
                                              std::span<float> out)>;

  // `job_record` is the checkpoint's. FAILED_PRECONDITION unless it is of a built-in model.
  static absl::StatusOr<std::shared_ptr<const Scorer>> Load(const std::string& job_record,
                                                            std::optional<DateOrder> date_order,
                                                            Read read);
  ~Scorer();

  const ModelConfig& config() const { return config_; }
  const data::Encoding& encoding() const { return encoding_; }

  // A probability, or a value in the label's own unit, for each record. A bad record is
  // INVALID_ARGUMENT, naming its column.
  absl::StatusOr<std::vector<float>> Score(std::span<const data::TextColumn> columns,
                                           Read read) const;

 private:
  struct Workspace;

  Scorer();

  std::unique_ptr<Workspace> TakeWorkspace() const;
  absl::Status ScoreSome(size_t begin, size_t end, Read read, Workspace& work,
                         std::vector<float>& scores) const;

  ModelConfig config_;
  data::Encoding encoding_;
  std::optional<DateOrder> date_order_;
  std::vector<TensorSpec> tensors_;
  std::vector<std::vector<float>> dense_;  // By tensor. Empty for a table.

  mutable base::Mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> spare_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::model
