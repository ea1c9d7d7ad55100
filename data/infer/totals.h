#pragma once

#include <string_view>

#include "data/infer/file_head.h"

namespace tensorkeep::data {

// Whether a table's row sums others up, as "Total,,,61264.20" does, and so is no record.
bool IsTotalRow(const FileHead& head, std::string_view row);

}  // namespace tensorkeep::data
