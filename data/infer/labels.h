#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model_config.h"
#include "data/infer/numbers.h"
#include "data/read/format.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// How a label's text becomes the number that a model learns.
struct LabelCoding {
  absl::StatusOr<float> Encode(std::string_view cell) const;

  Objective objective = Objective::kBinary;

  // Binary. Spelt in lower case without a closing full stop, or as the shortest number.
  std::string negative = "0";
  std::string positive = "1";
  double positive_share = 0;

  // Regression.
  double mean = 0;
  double scale = 1;
};

// Checks a dataset's labels, and learns their coding.
class LabelProfile {
 public:
  // `positive` is as in DataOptions.
  LabelProfile(Objective objective, std::string positive)
      : objective_(objective), positive_(std::move(positive)) {}

  // Learns nothing, and refuses a label that `known` cannot encode.
  explicit LabelProfile(const LabelCoding& known) : objective_(known.objective), known_(known) {}

  absl::Status Add(std::string_view cell, const Place& place);

  // Of the last label: 0 for the class that came first, and 1 for the other. 0 in regression.
  size_t last_class() const { return last_class_; }

  // Call after at least one label.
  absl::StatusOr<LabelCoding> Finish() const;

 private:
  struct Class {
    std::string name;
    std::string first_place;
    uint64_t count = 0;
  };

  absl::Status AddClass(std::string_view cell, const Place& place);
  absl::StatusOr<bool> FirstIsPositive() const;

  Objective objective_;
  std::string positive_;
  size_t last_class_ = 0;
  std::optional<LabelCoding> known_;
  std::vector<Class> classes_;
  Moments moments_;
};

}  // namespace tensorkeep::data
