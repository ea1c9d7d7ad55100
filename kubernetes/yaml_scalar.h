#pragma once

#include <optional>
#include <string>

#include "kubernetes/api.h"

namespace tensorkeep::kubernetes::internal {

// What kubectl makes of a scalar without quotes: YAML 1.1, less its times and base 60. Nothing for
// an infinity or a NaN, which JSON lacks.
std::optional<Json> TypePlainScalar(const std::string& text);

}  // namespace tensorkeep::kubernetes::internal
