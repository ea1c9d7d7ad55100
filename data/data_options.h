#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/model_config.h"
#include "core/read_options.h"

namespace tensorkeep::data {

// What the user says about the training files' columns. A job keeps it. A column is a header name
// or a number from 1.
struct DataOptions {
  std::string label;  // Empty: the column that the header or the format makes obvious.
  std::vector<std::string> ignore;
  std::vector<std::string> categorical;
  Objective objective = Objective::kBinary;
  std::vector<std::string> numeric;
  std::vector<std::string> multi_valued;
  std::string weight;    // Empty: a column with a name such as sample_weight, if there is one.
  std::string positive;  // A label. Empty: the one that sounds like the event.
};

// Called about once a megabyte. Returning false ends the scan with CANCELLED.
using ScanProgress = std::function<bool(uint64_t bytes_done, uint64_t bytes_total)>;

// How one command scans its files.
struct ScanOptions {
  ScanProgress progress;
  ReadOptions read;
};

}  // namespace tensorkeep::data
