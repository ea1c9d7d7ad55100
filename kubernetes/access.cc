#include "kubernetes/access.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace tensorkeep::kubernetes::internal {

absl::StatusOr<std::string> ReadAccessFile(const std::filesystem::path& path) {
  constexpr size_t kLargestFile = 16 << 20;
  const auto failure = [&path](int error) {
    return absl::Status(
        error == ENOENT || error == ENOTDIR ? absl::StatusCode::kNotFound
                                            : absl::StatusCode::kFailedPrecondition,
        absl::StrCat("cannot read ", path.string(), ": ", std::generic_category().message(error)));
  };
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return failure(errno);
  const absl::Cleanup close_file = [file] { close(file); };

  std::string content;
  std::array<char, 8192> block;
  while (content.size() <= kLargestFile) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file, block.data(), block.size()));
    if (count < 0) return failure(errno);
    if (count == 0) return content;
    content.append(block.data(), count);
  }
  return failure(EFBIG);
}

}  // namespace tensorkeep::kubernetes::internal
