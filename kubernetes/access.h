#pragma once

#include <absl/time/time.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/status.h"

// Where an API server is, and how to sign in to it.
namespace tensorkeep::kubernetes::internal {

struct Endpoint {
  bool tls = true;
  std::string host;  // An IPv6 address is in brackets.
  std::string port;
  std::string path_prefix;  // Has no '/' at its end.
  std::string authority;    // PEM. If empty, the system's authorities are trusted.
  bool skip_verification = false;
  std::string tls_name;  // The name that the certificate must have, if not `host`.
  std::string proxy;     // May hold a password.
  std::string no_proxy;

  std::string Url() const {
    return absl::StrCat(tls ? "https://" : "http://", host, ":", port, path_prefix);
  }
};

// What a call presents. Each may be empty.
struct Identity {
  std::string token;
  std::string certificate;  // PEM, as is the key.
  std::string key;

  bool operator==(const Identity&) const = default;
};

struct ExecPlugin {
  std::string api_version;
  std::string command;
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;
  std::string install_hint;
};

struct User {
  Identity identity;
  // Each that is given overrides its part of `identity`, and may change at any time.
  std::filesystem::path token_file;
  std::filesystem::path certificate_file;
  std::filesystem::path key_file;
  std::optional<ExecPlugin> plugin;  // Only if there is nothing else.
};

struct Access {
  Endpoint endpoint;
  User user;
  std::string name_space;
};

// Reads a kubeconfig, or a file that one names. NOT_FOUND if there is none.
absl::StatusOr<std::string> ReadAccessFile(const std::filesystem::path& path);

}  // namespace tensorkeep::kubernetes::internal
