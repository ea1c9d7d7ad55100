#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model_config.h"
#include "tensorkeep/version.h"

namespace tensorkeep::job {

// The settings that decide what is trained, as the user chose them. A field that is empty or false
// was left out, and gets a default or the stored job's value: see master/resume/run_settings.h.
struct GivenSettings {
  std::optional<Mode> mode;
  bool staleness_modulation = false;
  std::optional<uint64_t> seed;

  std::string label;
  std::vector<std::string> ignore;
  std::vector<std::string> categorical;
  std::vector<std::string> numeric;
  std::vector<std::string> multi_valued;
  std::string weight;
  std::string positive;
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

}  // namespace tensorkeep::job
