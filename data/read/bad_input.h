#pragma once

#include <absl/strings/str_format.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorkeep/status.h"

namespace tensorkeep::data {

// A line of a file, for messages.
struct Place {
  std::string ToString() const { return absl::StrFormat("%s, line %d", path, line); }

  std::string_view path;
  uint64_t line = 0;
};

template <class... Args>
absl::Status BadInput(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

}  // namespace tensorkeep::data
