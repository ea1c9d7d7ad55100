#pragma once

#include <span>
#include <string_view>

#include "data/infer/table_sample.h"
#include "tensorkeep/status.h"

// Tells what is between a table's cells from what is inside them.
namespace tensorkeep::data {

std::span<const std::string_view> UsualSeparators();

// Of one file's first rows, split in several ways that each give two columns or more, the way that
// is right. Null if none is. If two may be, or it is another tool's format, an error says so.
absl::StatusOr<const TableSample*> ChooseSeparator(std::span<const TableSample> tables);

}  // namespace tensorkeep::data
