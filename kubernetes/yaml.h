#pragma once

#include <string>

#include "kubernetes/json.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes {

// One document, with scalars typed as kubectl types them. Errors are INVALID_ARGUMENT.
absl::StatusOr<Json> ParseYaml(const std::string& text);

// One document, without "---". A string is read back as that string, whatever it holds.
std::string ToYaml(const Json& value);

}  // namespace tensorkeep::kubernetes
