#include "launcher/process_launcher.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <system_error>
#include <utility>

#include "launcher/memory_watch.h"

namespace tensorkeep::launcher {
namespace {

constexpr uintmax_t kTailBytes = 4096;
constexpr ptrdiff_t kTailLines = 20;

uintmax_t SizeOrZero(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  return error ? 0 : size;
}

std::string LastLines(const std::filesystem::path& path, uintmax_t start) {
  const uintmax_t size = SizeOrZero(path);
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(std::max(start, size - std::min(size, kTailBytes))));
  std::string text(kTailBytes, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  const std::vector<std::string> lines = absl::StrSplit(text, '\n', absl::SkipEmpty());
  return absl::StrJoin(lines.end() - std::min(std::ssize(lines), kTailLines), lines.end(), "\n");
}

}  // namespace

ProcessLauncher::ProcessLauncher(std::filesystem::path program, std::filesystem::path log_dir,
                                 std::string wrapper)
    : program_(std::move(program)), log_dir_(std::move(log_dir)), wrapper_(std::move(wrapper)) {}

std::filesystem::path ProcessLauncher::LogPath(const std::filesystem::path& log_dir, NodeId node) {
  return log_dir / absl::StrCat(NodeName(node), ".log");
}

absl::StatusOr<NodeInfo> ProcessLauncher::Start(NodeId node, const NodeCommand& command,
                                                ExitHandler on_exit) {
  if (!AwaitExit(node, absl::InfinitePast())) {
    return absl::AlreadyExistsError(absl::StrCat(NodeName(node), " is still running"));
  }
  std::erase_if(processes_, [node](const auto& entry) {
    return entry.first == node || entry.second->finished();
  });
  log_starts_.erase(node);
  if (const uintmax_t size = SizeOrZero(LogPath(log_dir_, node)); size > 0)
    log_starts_[node] = size;

  const std::filesystem::path log = LogPath(log_dir_, node);
  const auto report = [node, log, start = SizeOrZero(log), memory = MemoryWatch(),
                       on_exit = std::move(on_exit)](int code, int signal) {
    NodeExit exit = {.node = node, .code = code, .signal = signal};
    exit.cause = memory.CauseOf(exit, LastLines(log, start));
    on_exit(exit);
  };
  auto process = ChildProcess::Start(Expand(node, command), report);
  TK_RETURN_IF_ERROR(WithContext(process.status(), absl::StrCat("starting ", NodeName(node))));
  NodeInfo info = {node, (*process)->pid()};
  processes_[node] = *std::move(process);
  return info;
}

void ProcessLauncher::Terminate(NodeId node) {
  Signal(node, SIGTERM);
  Signal(node, SIGCONT);  // A stopped process would not act on SIGTERM.
}

void ProcessLauncher::Kill(NodeId node) { Signal(node, SIGKILL); }

void ProcessLauncher::End(std::span<const NodeId> nodes, absl::Duration grace) {
  const absl::Time deadline = absl::Now() + grace;
  for (const NodeId node : nodes) Terminate(node);
  for (const NodeId node : nodes) {
    if (!AwaitExit(node, deadline)) Kill(node);
  }
  for (const NodeId node : nodes) processes_.erase(node);
}

std::string ProcessLauncher::LogTail(NodeId node) const {
  const auto start = log_starts_.find(node);
  return LastLines(LogPath(log_dir_, node), start == log_starts_.end() ? 0 : start->second);
}

ChildProcess::Command ProcessLauncher::Expand(NodeId node, const NodeCommand& command) const {
  const std::filesystem::path log = LogPath(log_dir_, node);
  ChildProcess::Command expanded = {
      .program = command.program.empty() ? program_.string() : command.program,
      .arguments = command.arguments,
      .output = log,
      .errors = log,
      .environment = command.environment,
      .guarded = !command.program.empty() || !wrapper_.empty()};
  if (!wrapper_.empty()) {
    expanded.arguments.insert(expanded.arguments.begin(),
                              std::exchange(expanded.program, wrapper_));
  }
  return expanded;
}

void ProcessLauncher::Signal(NodeId node, int signal) {
  const auto found = processes_.find(node);
  if (found != processes_.end()) found->second->Signal(signal);
}

bool ProcessLauncher::AwaitExit(NodeId node, absl::Time deadline) {
  const auto found = processes_.find(node);
  return found == processes_.end() || found->second->AwaitExit(deadline);
}

absl::StatusOr<std::filesystem::path> ThisProgram() {
  std::error_code error;
  std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (!error) return program;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot find this program through /proc/self/exe: ", error.message()));
}

}  // namespace tensorkeep::launcher
