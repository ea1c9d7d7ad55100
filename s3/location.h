#pragma once

#include <filesystem>
#include <string>

#include "tensorkeep/status.h"

namespace tensorkeep::s3 {

// An object, or the objects below a prefix.
struct Location {
  std::string Url() const { return absl::StrCat("s3://", bucket, key.empty() ? "" : "/", key); }

  std::string bucket;
  std::string key;  // Has no '/' at either end. Empty for the whole bucket.
};

// Whether the path starts with "s3:", and so is not meant as a local one.
bool IsUrl(const std::filesystem::path& path);

// Whether a bucket failed to answer, which may pass.
bool IsOutage(const absl::Status& error);

// Reads s3://BUCKET/KEY as a path, so that doubled slashes, "." and ".." mean what they do on a
// disk.
absl::StatusOr<Location> ParseUrl(const std::filesystem::path& path);

}  // namespace tensorkeep::s3
