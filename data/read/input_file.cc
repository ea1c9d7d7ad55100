#include "data/read/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/descriptor.h"
#include "data/read/format.h"
#include "s3/location.h"

namespace tensorkeep::data {
namespace {

absl::Status CannotRead(std::string_view path) {
  return absl::DataLossError(absl::StrFormat("cannot read %s: %s", path, base::LastSystemError()));
}

FileAttributes AttributesIn(const struct stat& info) {
  return {.size = static_cast<uint64_t>(info.st_size),
          .modified_ns = (info.st_mtim.tv_sec * 1'000'000'000) + info.st_mtim.tv_nsec};
}

absl::StatusOr<FileAttributes> AttributesOf(std::string_view path, int descriptor) {
  struct stat info {};
  if (fstat(descriptor, &info) != 0) return CannotRead(path);
  return AttributesIn(info);
}

}  // namespace

absl::Status FileView::ReadAt(uint64_t offset, std::span<char> out) const {
  for (offset += extent_.offset; !out.empty();) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return CannotRead(path_);
    if (count == 0) return FileChanged(path_);
    offset += static_cast<uint64_t>(count);
    out = out.subspan(static_cast<size_t>(count));
  }
  return absl::OkStatus();
}

std::string FileView::LocalPath() const {
  return s3::IsUrl(path_) ? absl::StrFormat("/proc/%d/fd/%d", getpid(), descriptor_)
                          : std::string(path_);
}

absl::StatusOr<std::string> FileView::Peek(uint64_t offset, size_t count) const {
  std::string bytes(std::min<uint64_t>(count, size() - offset), '\0');
  TK_RETURN_IF_ERROR(ReadAt(offset, bytes));
  return bytes;
}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  base::UniqueDescriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (descriptor.get() < 0) return BadInput("cannot open %s: %s", path, base::LastSystemError());
  TK_ASSIGN_OR_RETURN(const FileAttributes attributes, AttributesOf(path, descriptor.get()));
  return InputFile(path, std::move(descriptor), attributes);
}

absl::Status InputFile::CheckUnchanged(const FileAttributes& expected) const {
  TK_ASSIGN_OR_RETURN(const FileAttributes now,
                      s3::IsUrl(path_) ? attributes_ : AttributesOf(path_, descriptor_.get()));
  return now == expected ? absl::OkStatus() : FileChanged(path_);
}

absl::StatusOr<FileAttributes> DescribeFile(const std::string& path) {
  struct stat info {};
  if (stat(path.c_str(), &info) == 0) return AttributesIn(info);
  const bool is_absent = errno == ENOENT || errno == ENOTDIR;
  const absl::Status error = CannotRead(path);
  return is_absent ? absl::NotFoundError(error.message()) : error;
}

absl::Status FileChanged(std::string_view path) {
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s changed after the job began to read it; start again once it is complete", path));
}

}  // namespace tensorkeep::data
