#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "data/data_options.h"
#include "data/encode/encoding_spec.h"
#include "data/infer/file_head.h"
#include "tensorkeep/status.h"

// What a table's columns are for, and where they are in each file.
namespace tensorkeep::data {

// The roles that the options and the names settle. The rest are left undecided.
absl::StatusOr<std::vector<Column>> AssignRoles(const FileHead& head, const DataOptions& options);

// Finds the spec's columns in a file: by name if both have a header, or else by position.
absl::StatusOr<Dialect> MatchColumns(const EncodingSpec& spec, const FileHead& head,
                                     Purpose purpose);

// What a user would pass to mean this column: its name, or else its number.
std::string ColumnName(const std::vector<Column>& columns, size_t index);

// "label", "click" and the like.
bool IsUsualLabelName(std::string_view name);

// Hexadecimal digits, and enough of them to be a hash.
bool IsHexId(std::string_view cell);

}  // namespace tensorkeep::data
