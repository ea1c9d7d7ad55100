#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "data/read/format.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// A line of LIBSVM or libFM (`label index:value ...`) or of libFFM (`label field:index:value ...`).
struct SparseRecord {
  struct Feature {
    int64_t index = 0;
    double value = 0;
    uint32_t field = 0;
  };

  // Drops a `qid:` and the features whose value is zero. `label` will point into `line`, or,
  // for scoring, may be empty.
  absl::Status Parse(std::string_view line, Format format, Purpose purpose);

  std::string_view label;
  std::vector<Feature> features;
};

// Whether `word` is a valid feature or a `qid:`.
bool IsFeature(std::string_view word, Format format);

std::string_view FirstWord(std::string_view line);

// The format of a line that has the shape of a label and at least one feature, valid or not.
// Unless `any_label`, its first word must not look like the start of a table's row.
std::optional<Format> SparseShape(std::string_view line, bool any_label);

}  // namespace tensorkeep::data
