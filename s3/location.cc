#include "s3/location.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <vector>

namespace tensorkeep::s3 {

bool IsUrl(const std::filesystem::path& path) {
  return absl::StartsWithIgnoreCase(path.native(), "s3:/");
}

bool IsOutage(const absl::Status& error) {
  return absl::IsUnavailable(error) && absl::StrContains(error.message(), "s3://");
}

absl::StatusOr<Location> ParseUrl(const std::filesystem::path& path) {
  const std::filesystem::path normal = path.lexically_normal();
  std::vector<std::string> steps(normal.begin(), normal.end());
  std::erase(steps, "");
  // The name becomes part of a host's, so it must not be able to lead anywhere else.
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  if (!IsUrl(normal) || steps.size() < 2 || !std::ranges::all_of(steps[1], allowed)) {
    // The URL is not shown, since it may hold a key.
    return absl::InvalidArgumentError("the s3:// address names no bucket; give s3://BUCKET/PREFIX");
  }
  return Location{steps[1], absl::StrJoin(steps.begin() + 2, steps.end(), "/")};
}

}  // namespace tensorkeep::s3
