#include "kubernetes/exec_plugin.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "kubernetes/untrusted_json.h"
#include "launcher/child_process.h"

namespace tensorkeep::kubernetes::internal {
namespace {

// Takes one of a child's streams. ChildProcess opens those by path, and this has one.
class PluginPipe {
 public:
  PluginPipe() = default;
  PluginPipe(const PluginPipe&) = delete;
  PluginPipe& operator=(const PluginPipe&) = delete;
  ~PluginPipe() {
    for (const int end : ends_) {
      if (end >= 0) close(end);
    }
  }

  // Leaves the cause of a failure in errno.
  bool Open() { return pipe2(ends_.data(), O_CLOEXEC | O_NONBLOCK) == 0; }

  std::string write_path() const { return absl::StrCat("/proc/self/fd/", ends_[1]); }
  pollfd readable() const { return {.fd = ends_[0], .events = POLLIN}; }

  // Some of what has been written. Does not wait.
  std::string Take() const {
    std::string block(1 << 16, '\0');
    block.resize(std::max<ssize_t>(read(ends_[0], block.data(), block.size()), 0));
    return block;
  }

 private:
  std::array<int, 2> ends_ = {-1, -1};
};

struct PluginOutput {
  std::string answer;
  std::string complaints;
};

absl::Status CollectPluginOutput(const launcher::ChildProcess& child, const PluginPipe& answer,
                                 const PluginPipe& complaints, absl::Duration limit,
                                 const std::stop_token& stop, PluginOutput& output) {
  constexpr size_t kMostOutput = 1 << 20;
  const absl::Time deadline = absl::Now() + limit;
  while (true) {
    const bool ended = child.finished();  // Before the reads, so that they miss nothing.
    const std::string said = answer.Take();
    const std::string complained = complaints.Take();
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
    std::array<pollfd, 2> streams = {answer.readable(), complaints.readable()};
    if (!ended) poll(streams.data(), streams.size(), /*timeout=*/10);
  }
}

absl::Status RunPluginToItsEnd(const ExecPlugin& plugin, absl::Duration limit,
                               const std::stop_token& stop, PluginOutput& output) {
  PluginPipe answer;
  PluginPipe complaints;
  if (!answer.Open() || !complaints.Open()) {
    return absl::UnauthenticatedError("did not start: " + std::generic_category().message(errno));
  }
  std::string failure;  // Written before the child is finished().
  const auto on_exit = [&failure](int code, int signal) {
    if (code != 0) failure = absl::StrCat("exited with code ", code);
    if (signal != 0) failure = absl::StrCat("was killed by signal ", signal);
  };
  const auto child = launcher::ChildProcess::Start({.program = plugin.command,
                                                    .arguments = plugin.arguments,
                                                    .output = answer.write_path(),
                                                    .errors = complaints.write_path(),
                                                    .environment = plugin.environment},
                                                   on_exit);
  if (!child.ok()) {
    return absl::UnauthenticatedError(absl::StrCat("did not start: ", child.status().message(),
                                                   plugin.install_hint.empty() ? "" : ". ",
                                                   OneLine(plugin.install_hint)));
  }
  TK_RETURN_IF_ERROR(CollectPluginOutput(**child, answer, complaints, limit, stop, output));
  return failure.empty() ? absl::OkStatus() : absl::UnauthenticatedError(failure);
}

absl::StatusOr<PluginAnswer> ParsePluginAnswer(const ExecPlugin& plugin, const std::string& text) {
  const std::optional<Json> credential = ParseObject(text);
  if (!credential || TextOf(*credential, "kind") != "ExecCredential") {
    return absl::UnauthenticatedError("printed something other than an ExecCredential in JSON");
  }
  if (TextOf(*credential, "apiVersion") != plugin.api_version) {
    return absl::UnauthenticatedError("answered in another apiVersion than the kubeconfig's, " +
                                      plugin.api_version);
  }
  const Json& given = MemberOf(*credential, "status");
  PluginAnswer answer = {.identity = {.token = TextOf(given, "token"),
                                      .certificate = TextOf(given, "clientCertificateData"),
                                      .key = TextOf(given, "clientKeyData")}};
  if (answer.identity == Identity() ||
      answer.identity.certificate.empty() != answer.identity.key.empty()) {
    return absl::UnauthenticatedError("gave neither a token nor a certificate with its key");
  }
  const std::string expiry = TextOf(given, "expirationTimestamp");
  if (!expiry.empty() && !absl::ParseTime(absl::RFC3339_full, expiry, &answer.expiry, nullptr)) {
    return absl::UnauthenticatedError("gave an expirationTimestamp that is not in RFC 3339");
  }
  return answer;
}

}  // namespace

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

}  // namespace tensorkeep::kubernetes::internal
