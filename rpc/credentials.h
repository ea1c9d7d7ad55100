#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/credentials.h"
#include "core/status.h"

namespace tensorkeep::rpc {

// Where Credentials are kept. Only paths go into arguments, environments and logs.
struct CredentialFiles {
  // From TENSORKEEP_TOKEN_FILE, TENSORKEEP_TLS_CERT, TENSORKEEP_TLS_KEY, TENSORKEEP_TLS_CA,
  // TENSORKEEP_TLS_SERVER_NAME and TENSORKEEP_MUTUAL_TLS.
  static CredentialFiles FromEnvironment();
  // All of those variables. An empty value means none, so nothing is inherited.
  std::map<std::string, std::string> ToEnvironment() const;

  // Reads and checks the files. Every error is INVALID_ARGUMENT, names the file, and shows no
  // secret.
  absl::StatusOr<Credentials> Load() const;

  std::string token;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;
  std::string tls_server_name;
  bool mutual_tls = false;
};

// Load's checks, for credentials that came from elsewhere.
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
