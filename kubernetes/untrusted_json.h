#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kubernetes/api.h"

// JSON of any shape, read and written without exceptions.
namespace tensorkeep::kubernetes::internal {

// Copying, comparing and printing a value recurse, so nothing deeper is let in.
inline constexpr int kDeepestNesting = 200;

// Nothing unless `text` is one object, of a bounded depth.
std::optional<Json> ParseObject(std::string_view text);

// Null if `value` is no object, or lacks `key`.
const Json& MemberOf(const Json& value, std::string_view key);

// Empty unless that member is a string.
std::string TextOf(const Json& value, std::string_view key);

// `text` for a message: on one line, without control characters, and cut if very long.
std::string OneLine(std::string_view text);

}  // namespace tensorkeep::kubernetes::internal
