#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "base/system.h"

namespace tensorkeep::data {

// On failure errno has the cause.
[[nodiscard]] inline bool WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

inline std::string LastSystemError() { return std::generic_category().message(errno); }

}  // namespace tensorkeep::data
