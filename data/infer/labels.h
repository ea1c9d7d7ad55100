#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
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

// Whether `cell` is a word like "yes" or "false".
bool IsTruthWord(std::string_view cell);

// Checks a dataset's labels, and learns their coding.
class LabelProfile {
 public:
  explicit LabelProfile(Objective objective) : objective_(objective) {}

  // Learns nothing, and refuses a label that `known` cannot encode.
  explicit LabelProfile(const LabelCoding& known) : objective_(known.objective), known_(known) {}

  absl::Status Add(std::string_view cell, const Place& place);

  // Call after at least one label.
  absl::StatusOr<LabelCoding> Finish() const;

 private:
  struct Class {
    std::string name;
    std::string first_place;
    uint64_t count = 0;
  };

  absl::Status AddClass(std::string_view cell, const Place& place);

  Objective objective_;
  std::optional<LabelCoding> known_;
  std::vector<Class> classes_;
  Moments moments_;
};

}  // namespace tensorkeep::data
