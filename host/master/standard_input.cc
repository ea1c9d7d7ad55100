#include "host/master/standard_input.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "base/file_system.h"

namespace tensorkeep::host {

absl::Status SaveStandardInput(const std::filesystem::path& path, const std::stop_token& stop) {
  constexpr int kPollMilliseconds = 100;
  // If it was closed at the start, its number has gone to one of this process's own files.
  if (fcntl(STDIN_FILENO, F_GETFD) != 0) {
    return absl::InvalidArgumentError("--data - reads standard input, which is closed");
  }
  TK_ASSIGN_OR_RETURN(const auto file, base::LocalFileSystem().Create(path));
  std::vector<std::byte> piece(size_t{1} << 20);
  while (!stop.stop_requested()) {
    pollfd input = {STDIN_FILENO, POLLIN};
    if (poll(&input, 1, kPollMilliseconds) <= 0) continue;
    const ssize_t count = read(STDIN_FILENO, piece.data(), piece.size());
    if (count == 0) return file->Close();
    if (count > 0) {
      TK_RETURN_IF_ERROR(file->Append(std::span(piece).first(count)));
    } else if (errno != EINTR && errno != EAGAIN) {
      return absl::ErrnoToStatus(errno, "cannot read standard input");
    }
  }
  return absl::CancelledError("reading the data was cancelled");
}

absl::Status NamingStandardInput(const absl::Status& status, const std::filesystem::path& path) {
  if (!absl::StrContains(status.message(), path.string())) return status;
  return {status.code(),
          absl::StrReplaceAll(status.message(), {{path.string(), "standard input"}})};
}

}  // namespace tensorkeep::host
