#pragma once

#include <absl/time/time.h>

#include <filesystem>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "kubernetes/api/http.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes::internal {

// A program that prints credentials.
struct ExecPlugin {
  std::string api_version;
  std::string command;
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;
  std::string install_hint;
};

// How a kubeconfig's user signs in.
struct User {
  Identity identity;
  // Each that is given overrides its part of `identity`, and may change at any time.
  std::filesystem::path token_file;
  std::filesystem::path certificate_file;
  std::filesystem::path key_file;
  std::optional<ExecPlugin> plugin;  // Only if there is nothing else.
};

// Reads a kubeconfig, or a file that one names. NOT_FOUND if there is none.
absl::StatusOr<std::string> ReadAccessFile(const std::filesystem::path& path);

// Keeps a user's credentials fresh. Thread-safe.
class IdentitySource {
 public:
  IdentitySource(User user, absl::Duration plugin_limit);

  // Reads the user's files each time. Runs the plugin, on one thread at a time, if its last answer
  // has expired or was refused. Errors are UNAUTHENTICATED or CANCELLED.
  absl::StatusOr<Identity> Current(const std::stop_token& stop);

  // Call it when the server has answered 401 to `identity`.
  void NoteRefusal(const Identity& identity);

  bool has_plugin() const { return user_.plugin.has_value(); }
  bool has_files() const { return !user_.token_file.empty() || !user_.certificate_file.empty(); }

 private:
  absl::StatusOr<Identity> FromFiles();
  absl::StatusOr<Identity> FromPlugin(const std::stop_token& stop);

  const User user_;
  const absl::Duration plugin_limit_;

  base::Mutex mutex_;
  base::CondVar plugin_ended_;
  bool plugin_runs_ ABSL_GUARDED_BY(mutex_) = false;
  Identity latest_ ABSL_GUARDED_BY(mutex_);
  absl::Time expiry_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();  // Of the plugin's answer.
};

}  // namespace tensorkeep::kubernetes::internal
