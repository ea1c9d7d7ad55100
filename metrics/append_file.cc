#include "metrics/append_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace tensorkeep::metrics {

AppendFile::AppendFile(std::filesystem::path path) : path_(std::move(path)) {}

AppendFile::~AppendFile() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<std::unique_ptr<AppendFile>> AppendFile::Replace(const std::filesystem::path& path,
                                                                std::string_view contents) {
  // TensorBoard would read a draft that was named after its event file.
  const std::filesystem::path draft = path.parent_path() / ".metrics.tmp";
  std::unique_ptr<AppendFile> file(new AppendFile(path));
  file->fd_ = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (file->fd_ < 0) return file->Error();
  absl::Status status = file->Append(contents);
  if (status.ok() && (fsync(file->fd_) != 0 || rename(draft.c_str(), path.c_str()) != 0)) {
    status = file->Error();
  }
  if (status.ok()) return file;
  unlink(draft.c_str());
  return status;
}

absl::Status AppendFile::Append(std::string_view entry) {
  int64_t end = size_;
  while (!entry.empty()) {
    const ssize_t count = pwrite(fd_, entry.data(), entry.size(), end);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) {
      const absl::Status failure = Error();
      return ftruncate(fd_, size_) == 0 ? failure : Error();
    }
    entry.remove_prefix(static_cast<size_t>(count));
    end += count;
  }
  size_ = end;
  return absl::OkStatus();
}

absl::Status AppendFile::Error() const {
  const int error = errno;
  const bool full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return {
      full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kUnavailable,
      absl::StrCat("cannot write ", path_.string(), ": ", std::generic_category().message(error))};
}

}  // namespace tensorkeep::metrics
