#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model_config.h"
#include "data/data_options.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

// All that decides what a run trains, apart from its data.
struct RunSettings {
  ClusterSettings Cluster(int32_t shards) const {
    return {mode, shards, seed, staleness_modulation};
  }

  Mode mode = Mode::kSync;
  bool staleness_modulation = false;
  uint64_t seed = 0;
  data::DataOptions data;
  ModelConfig model;
  int32_t batch_size = kDefaultBatchSize;
  int32_t batches_per_step = kDefaultBatchesPerStep;
  int32_t epochs = kDefaultEpochs;
};

// The settings that a user chose. What is empty or false was left out.
struct GivenSettings {
  std::optional<Mode> mode;
  bool staleness_modulation = false;
  std::optional<uint64_t> seed;

  std::string label;
  std::vector<std::string> ignore;
  std::vector<std::string> categorical;
  std::optional<Objective> objective;

  std::optional<ModelKind> model;
  std::optional<int32_t> dim;
  std::vector<int32_t> hidden;
  std::optional<OptimizerKind> optimizer;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
  std::optional<Precision> storage;
  std::optional<Precision> transfer;
  std::optional<int64_t> admit_after;
  std::optional<int64_t> evict_after;
  std::optional<int64_t> max_rows;
  std::optional<int64_t> max_counters;

  std::optional<int32_t> batch_size;
  std::optional<int32_t> batches_per_step;
  std::optional<int32_t> epochs;
};

// Each fills in what was left out, and refuses settings that do not go together, naming the flag.
absl::StatusOr<RunSettings> WithDefaults(const GivenSettings& given);
absl::StatusOr<RunSettings> Inheriting(const RunSettings& stored, const GivenSettings& given);
// Only how the data is read is inherited, as it belongs to a feature encoding.
absl::StatusOr<RunSettings> InheritingColumns(const data::DataOptions& stored, GivenSettings given);

absl::Status Validate(const RunSettings& settings);
absl::Status ValidateStaleness(const ClusterSettings& cluster);

// A setting that is not what a job directory has stored.
struct Difference {
  std::string flag;
  std::string stored;
  std::string wanted;
  bool new_run_may_change = false;
};

std::vector<Difference> Differences(const RunSettings& stored, const RunSettings& wanted);
std::vector<Difference> Differences(const data::DataOptions& stored,
                                    const data::DataOptions& wanted);
// Those that shards cannot be restored across.
std::vector<Difference> Differences(const ClusterSettings& stored, const ClusterSettings& wanted);

// For each, a line end and an indented line.
std::string ListDifferences(const std::vector<Difference>& differences);

}  // namespace tensorkeep::master
