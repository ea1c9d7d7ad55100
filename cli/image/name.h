#pragma once

#include <string>

#include "tensorkeep/status.h"

namespace tensorkeep::cli {

// [REGISTRY/]PATH[:TAG][@DIGEST]. Its text is one word that no builder takes for a flag, a
// variable, a Dockerfile instruction or a local file.
struct ImageName {
  // INVALID_ARGUMENT, saying which part is wrong.
  static absl::StatusOr<ImageName> Parse(const std::string& text);

  std::string text;
  std::string registry;  // HOST[:PORT], or empty.
  std::string digest;    // Or empty.
};

// "sha256:" and 64 hex digits.
bool IsImageDigest(absl::string_view text);

}  // namespace tensorkeep::cli
