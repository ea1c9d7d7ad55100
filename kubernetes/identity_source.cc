#include "kubernetes/identity_source.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <utility>

#include "kubernetes/exec_plugin.h"

namespace tensorkeep::kubernetes::internal {

IdentitySource::IdentitySource(User user, absl::Duration plugin_limit)
    : user_(std::move(user)), plugin_limit_(plugin_limit), latest_(user_.identity) {}

absl::StatusOr<Identity> IdentitySource::Current(const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(Identity identity, has_plugin() ? FromPlugin(stop) : FromFiles());
  absl::StripAsciiWhitespace(&identity.token);
  if (std::ranges::any_of(identity.token, absl::ascii_iscntrl)) {  // It would end its header.
    return absl::UnauthenticatedError("the token has a line break or another control character");
  }
  return identity;
}

void IdentitySource::NoteRefusal(const Identity& identity) {
  const std::lock_guard lock(mutex_);
  // Another thread may have a newer answer already.
  if (absl::StripAsciiWhitespace(latest_.token) == identity.token &&
      latest_.certificate == identity.certificate) {
    expiry_ = absl::InfinitePast();
  }
}

absl::StatusOr<Identity> IdentitySource::FromFiles() {
  const std::lock_guard lock(mutex_);
  for (const auto& [file, part] : {std::pair{&user_.token_file, &latest_.token},
                                   {&user_.certificate_file, &latest_.certificate},
                                   {&user_.key_file, &latest_.key}}) {
    if (file->empty()) continue;
    // While a file is being replaced, its last content serves.
    const absl::StatusOr<std::string> content = ReadAccessFile(*file);
    if (content.ok() && !content->empty()) *part = *content;
    if (!part->empty()) continue;
    if (content.ok()) return absl::UnauthenticatedError(file->string() + " is empty");
    return absl::UnauthenticatedError(content.status().message());
  }
  return latest_;
}

absl::StatusOr<Identity> IdentitySource::FromPlugin(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!plugin_ended_.wait(lock, stop, [this] { return !plugin_runs_; })) {
    return absl::CancelledError("cancelled while the kubeconfig's exec plugin ran");
  }
  if (absl::Now() < expiry_) return latest_;

  plugin_runs_ = true;
  lock.unlock();
  const absl::StatusOr<PluginAnswer> answer = RunExecPlugin(*user_.plugin, plugin_limit_, stop);
  lock.lock();
  plugin_runs_ = false;
  plugin_ended_.notify_all();
  if (!answer.ok()) return answer.status();
  latest_ = answer->identity;
  expiry_ = answer->expiry;
  return latest_;
}

}  // namespace tensorkeep::kubernetes::internal
