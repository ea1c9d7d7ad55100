#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/data_options.h"
#include "data/infer/file_head.h"
#include "data/infer/schema.h"
#include "tensorkeep/status.h"

// Which of a table's columns the user means, and what each is for.
namespace tensorkeep::data {

// The roles that the options and the names decide. The rest are left undecided.
absl::StatusOr<std::vector<Column>> AssignRoles(const FileHead& head, const DataOptions& options);

// The one of the `names` that the user's `flag` means by `column`.
absl::StatusOr<size_t> FindColumn(std::span<const std::string> names, std::string_view flag,
                                  const std::string& column);

// For a message about a column that is not there.
std::string ListColumns(std::span<const std::string> names);

}  // namespace tensorkeep::data
