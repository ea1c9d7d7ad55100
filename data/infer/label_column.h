#pragma once

#include "data/encode/encoding_spec.h"
#include "data/infer/file_head.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Whether a table to be scored, whose columns are matched by position, has left out the label's.
// Refuses one whose first records allow both readings, since the wrong one would shift features.
absl::StatusOr<bool> LacksLabelColumn(const EncodingSpec& spec, const FileHead& head);

}  // namespace tensorkeep::data
