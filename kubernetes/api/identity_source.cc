#include "kubernetes/api/identity_source.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "base/descriptor.h"
#include "kubernetes/json.h"
#include "launcher/child_process.h"

namespace tensorkeep::kubernetes::internal {
namespace {

struct PluginAnswer {
  Identity identity;
  absl::Time expiry = absl::InfiniteFuture();
};

// ChildProcess opens a child's output by path.
std::string WritePathOf(const base::Pipe& pipe) {
  return absl::StrCat("/proc/self/fd/", pipe.write_end.get());
}

// Some of what has been written to the pipe. Does not wait.
std::string TakeFrom(const base::Pipe& pipe) {
  std::string text(1 << 16, '\0');
  text.resize(std::max<ssize_t>(read(pipe.read_end.get(), text.data(), text.size()), 0));
  return text;
}

struct PluginOutput {
  std::string answer;
  std::string complaints;
};

absl::Status CollectPluginOutput(const launcher::ChildProcess& child, const base::Pipe& answer,
                                 const base::Pipe& complaints, absl::Duration limit,
                                 const std::stop_token& stop, PluginOutput& output) {
  constexpr size_t kMostOutput = 1 << 20;
  const absl::Time deadline = absl::Now() + limit;
  while (true) {
    const bool ended = child.finished();  // Before the reads, so that they miss nothing.
    const std::string said = TakeFrom(answer);
    const std::string complained = TakeFrom(complaints);
    if (said.empty() && complained.empty() && ended) return absl::OkStatus();
    output.answer += said;
    output.complaints += complained;
    std::fwrite(complained.data(), 1, complained.size(), stderr);

    if (stop.stop_requested()) return absl::CancelledError("was cancelled");
    if (output.answer.size() + output.complaints.size() > kMostOutput) {
      return absl::UnauthenticatedError("printed more than 1 MiB");
    }
    if (absl::Now() >= deadline) {
      return absl::UnauthenticatedError(
          absl::StrCat("gave no answer in ", absl::FormatDuration(limit),
                       " (it cannot ask on the terminal, so sign in with kubectl first)"));
    }
    std::array<pollfd, 2> pipes = {
        {{answer.read_end.get(), POLLIN}, {complaints.read_end.get(), POLLIN}}};
    if (!ended) poll(pipes.data(), pipes.size(), /*timeout=*/10);
  }
}

absl::Status RunPluginToItsEnd(const ExecPlugin& plugin, absl::Duration limit,
                               const std::stop_token& stop, PluginOutput& output) {
  const std::optional<base::Pipe> answer = base::Pipe::Open(O_CLOEXEC | O_NONBLOCK);
  const std::optional<base::Pipe> complaints = base::Pipe::Open(O_CLOEXEC | O_NONBLOCK);
  if (!answer || !complaints) {
    return absl::UnauthenticatedError("did not start: " + base::LastSystemError());
  }
  std::string failure;  // Written before the child is finished().
  const auto on_exit = [&failure](int code, int signal) {
    if (code != 0) failure = absl::StrCat("exited with code ", code);
    if (signal != 0) failure = absl::StrCat("was killed by signal ", signal);
  };
  const auto child = launcher::ChildProcess::Start({.program = plugin.command,
                                                    .arguments = plugin.arguments,
                                                    .output = WritePathOf(*answer),
                                                    .errors = WritePathOf(*complaints),
                                                    .environment = plugin.environment},
                                                   on_exit);
  if (!child.ok()) {
    return absl::UnauthenticatedError(absl::StrCat("did not start: ", child.status().message(),
                                                   plugin.install_hint.empty() ? "" : ". ",
                                                   OneLine(plugin.install_hint)));
  }
  TK_RETURN_IF_ERROR(CollectPluginOutput(**child, *answer, *complaints, limit, stop, output));
  return failure.empty() ? absl::OkStatus() : absl::UnauthenticatedError(failure);
}

absl::StatusOr<PluginAnswer> ParsePluginAnswer(const ExecPlugin& plugin, const std::string& text) {
  const std::optional<Json> credential = ParseObject(text);
  if (!credential || TextAt(*credential, {"kind"}) != "ExecCredential") {
    return absl::UnauthenticatedError("printed something other than an ExecCredential in JSON");
  }
  if (TextAt(*credential, {"apiVersion"}) != plugin.api_version) {
    return absl::UnauthenticatedError("answered in another apiVersion than the kubeconfig's, " +
                                      plugin.api_version);
  }
  const Json& given = FieldAt(*credential, {"status"});
  PluginAnswer answer = {.identity = {.token = TextAt(given, {"token"}),
                                      .certificate = TextAt(given, {"clientCertificateData"}),
                                      .key = TextAt(given, {"clientKeyData"})}};
  if (answer.identity == Identity() ||
      answer.identity.certificate.empty() != answer.identity.key.empty()) {
    return absl::UnauthenticatedError("gave neither a token nor a certificate with its key");
  }
  const std::string expiry = TextAt(given, {"expirationTimestamp"});
  if (!expiry.empty() && !absl::ParseTime(absl::RFC3339_full, expiry, &answer.expiry, nullptr)) {
    return absl::UnauthenticatedError("gave an expirationTimestamp that is not in RFC 3339");
  }
  return answer;
}

// Runs a kubeconfig's credential plugin, with no input. Its standard error is passed on as it
// comes, since it may ask the user to open a page. Its output is never stored or shown.
// Errors are UNAUTHENTICATED or CANCELLED.
absl::StatusOr<PluginAnswer> RunExecPlugin(const ExecPlugin& plugin, absl::Duration limit,
                                           const std::stop_token& stop) {
  PluginOutput output;
  absl::Status status = RunPluginToItsEnd(plugin, limit, stop, output);
  if (status.ok()) {
    absl::StatusOr<PluginAnswer> answer = ParsePluginAnswer(plugin, output.answer);
    if (answer.ok()) return answer;
    status = answer.status();
  }
  constexpr size_t kQuoted = 500;
  const std::string& all = output.complaints;
  const std::string last_words = OneLine(all.substr(all.size() - std::min(all.size(), kQuoted)));
  return absl::Status(status.code(),
                      absl::StrCat("the kubeconfig's exec plugin ", plugin.command, " ",
                                   status.message(), last_words.empty() ? "" : ": ", last_words));
}

}  // namespace

absl::StatusOr<std::string> ReadAccessFile(const std::filesystem::path& path) {
  constexpr size_t kLargestFile = 16 << 20;
  const auto failure = [&path](int error) {
    return absl::Status(
        error == ENOENT || error == ENOTDIR ? absl::StatusCode::kNotFound
                                            : absl::StatusCode::kFailedPrecondition,
        absl::StrCat("cannot read ", path.string(), ": ", std::generic_category().message(error)));
  };
  const base::UniqueDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return failure(errno);

  std::string content;
  std::array<char, 8192> buffer;
  while (content.size() <= kLargestFile) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), buffer.data(), buffer.size()));
    if (count < 0) return failure(errno);
    if (count == 0) return content;
    content.append(buffer.data(), count);
  }
  return failure(EFBIG);
}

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
  const base::MutexLock lock(mutex_);
  // Another thread may have a newer answer already.
  if (absl::StripAsciiWhitespace(latest_.token) == identity.token &&
      latest_.certificate == identity.certificate) {
    expiry_ = absl::InfinitePast();
  }
}

absl::StatusOr<Identity> IdentitySource::FromFiles() {
  const base::MutexLock lock(mutex_);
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
  {
    const base::MutexLock lock(mutex_);
    const auto is_free = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !plugin_runs_; };
    if (!plugin_ended_.Wait(mutex_, absl::InfiniteFuture(), is_free, stop)) {
      return absl::CancelledError("cancelled while the kubeconfig's exec plugin ran");
    }
    if (absl::Now() < expiry_) return latest_;
    plugin_runs_ = true;
  }
  const absl::StatusOr<PluginAnswer> answer = RunExecPlugin(*user_.plugin, plugin_limit_, stop);
  const base::MutexLock lock(mutex_);
  plugin_runs_ = false;
  plugin_ended_.NotifyAll();
  if (!answer.ok()) return answer.status();
  latest_ = answer->identity;
  expiry_ = answer->expiry;
  return latest_;
}

}  // namespace tensorkeep::kubernetes::internal
