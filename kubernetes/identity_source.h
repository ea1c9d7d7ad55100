#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "kubernetes/access.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes::internal {

// Keeps a user's credentials fresh. Thread-safe.
class IdentitySource {
 public:
  IdentitySource(User user, absl::Duration plugin_limit);

  // Reads the user's files each time. Runs the plugin, on one thread at a time, if its last answer
  // has expired or was refused. Errors are UNAUTHENTICATED or CANCELLED.
  absl::StatusOr<Identity> Current(const std::stop_token& stop);

  // After the server has answered 401 to `identity`.
  void NoteRefusal(const Identity& identity);

  bool has_plugin() const { return user_.plugin.has_value(); }
  bool has_files() const { return !user_.token_file.empty() || !user_.certificate_file.empty(); }

 private:
  absl::StatusOr<Identity> FromFiles();
  absl::StatusOr<Identity> FromPlugin(const std::stop_token& stop);

  const User user_;
  const absl::Duration plugin_limit_;

  std::mutex mutex_;
  std::condition_variable_any plugin_ended_;
  bool plugin_runs_ = false;
  Identity latest_;
  absl::Time expiry_ = absl::InfinitePast();  // Of the plugin's answer.
};

}  // namespace tensorkeep::kubernetes::internal
