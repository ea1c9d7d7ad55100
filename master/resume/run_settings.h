#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model_config.h"
#include "data/data_options.h"
#include "job/given_settings.h"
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

// Each fills in what was left out, and refuses settings that do not go together, naming the flag.
absl::StatusOr<RunSettings> WithDefaults(const job::GivenSettings& given);
absl::StatusOr<RunSettings> Inheriting(const RunSettings& stored, const job::GivenSettings& given);
// Only how the data is read is inherited, as it belongs to a feature encoding.
absl::StatusOr<RunSettings> InheritingColumns(const data::DataOptions& stored,
                                              const job::GivenSettings& given);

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
// Only the differences that keep shards from loading the stored job's checkpoint.
std::vector<Difference> Differences(const ClusterSettings& stored, const ClusterSettings& wanted);

// A line end and an indented line for each difference.
std::string ListDifferences(const std::vector<Difference>& differences);

}  // namespace tensorkeep::master
