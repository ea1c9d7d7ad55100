#pragma once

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

}  // namespace tensorkeep::data
