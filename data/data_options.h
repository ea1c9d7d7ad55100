#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/model_config.h"

namespace tensorkeep::data {

// What the user says about the training files. A column is a header name or a number from 1.
struct DataOptions {
  std::string label;  // Empty: the column that the header or the format makes obvious.
  std::vector<std::string> ignore;
  std::vector<std::string> categorical;
  Objective objective = Objective::kBinary;
};

// Called about once a megabyte. Returning false ends the scan with CANCELLED.
using ScanProgress = std::function<bool(uint64_t bytes_done, uint64_t bytes_total)>;

}  // namespace tensorkeep::data
