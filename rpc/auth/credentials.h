#pragma once

#include <string>
#include <string_view>

#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"

namespace tensorkeep::rpc {

// The checks of CredentialFiles::Load(), for credentials that did not come from files.
absl::Status Validate(const Credentials& credentials);

// 256 random bits, as text.
absl::StatusOr<std::string> NewToken();

// Puts a new token in a file that only its owner can read, unless the file has one. A file with
// anything else in it is an error. A crash leaves the whole token or none.
absl::Status EnsureTokenFile(const std::string& path);

// Whether an "authorization" header has this token. The time taken tells nothing of its content.
bool CarriesToken(std::string_view header, const std::string& token);

// Whether only this machine can reach a server that listens on `host`.
bool IsLoopback(const std::string& host);

}  // namespace tensorkeep::rpc
