#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "data/data_options.h"
#include "data/infer/file_head.h"
#include "data/infer/schema.h"
#include "tensorkeep/status.h"

// What a table's columns are for, and where they are in each file.
namespace tensorkeep::data {

// The roles that the options and the names decide. The rest are left undecided.
absl::StatusOr<std::vector<Column>> AssignRoles(const FileHead& head, const DataOptions& options);

// Finds the schema's columns in a file: by name if both have a header, or else by position.
absl::StatusOr<Dialect> MatchColumns(const Schema& schema, const FileHead& head, Purpose purpose);

// Whether a column's name is "label", "click" or the like.
bool IsUsualLabelName(std::string_view name);

// Whether a cell is hexadecimal digits, and enough of them to be a hash.
bool IsHexId(std::string_view cell);

}  // namespace tensorkeep::data
