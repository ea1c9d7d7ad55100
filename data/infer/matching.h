#pragma once

#include "data/infer/file_head.h"
#include "data/infer/schema.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Finds the schema's columns in a file: by name if both have a header, or else by position.
absl::StatusOr<Dialect> MatchColumns(const Schema& schema, const FileHead& head, Purpose purpose);

}  // namespace tensorkeep::data
