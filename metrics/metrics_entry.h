#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "metrics/accumulator.h"
#include "tensorkeep/version.h"

namespace tensorkeep::metrics {

// One line of metrics.jsonl: an evaluation, or else the training loss.
struct MetricsEntry {
  // Nothing if the line is damaged.
  static std::optional<MetricsEntry> Parse(std::string_view line);

  std::string ToLine() const;  // With its line end.

  // The values under their TensorBoard tags.
  std::vector<std::pair<std::string, float>> Scalars() const;

  Version version = 0;
  int64_t records = 0;
  absl::Time time;
  std::optional<Metrics> evaluation;
  double loss = 0;
};

}  // namespace tensorkeep::metrics
