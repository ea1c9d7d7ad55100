#pragma once

#include <cstdlib>
#include <string>

namespace tensorkeep {

// Empty if it is not set.
inline std::string EnvironmentVariable(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace tensorkeep
