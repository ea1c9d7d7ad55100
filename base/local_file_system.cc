#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <system_error>
#include <utility>

#include "base/descriptor.h"
#include "base/file_system.h"

namespace tensorkeep::base {
namespace {

using Path = std::filesystem::path;

absl::Status Error(const char* verb, const Path& path, int error = errno) {
  const std::string message = absl::StrCat("cannot ", verb, " ", path.string(), ": ",
                                           std::generic_category().message(error));
  switch (error) {
    case ENOENT:
    case ENOTDIR:
      return absl::NotFoundError(message);
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return absl::ResourceExhaustedError(
          absl::StrCat(message, ". Free some space, or keep fewer checkpoints"));
    case EACCES:
    case EPERM:
    case EROFS:
      return absl::PermissionDeniedError(message);
    default:
      return absl::UnknownError(message);
  }
}

absl::Status Check(int result, const char* verb, const Path& path) {
  return result == 0 ? absl::OkStatus() : Error(verb, path);
}

uint64_t Identity(const struct stat& info) {
  constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;  // Keeps the inodes of two devices apart.
  return info.st_ino ^ (info.st_dev * kSpread);
}

// A descriptor, with the path that its errors name.
class OpenFile {
 public:
  static absl::StatusOr<OpenFile> Open(const Path& path, int flags, mode_t mode = 0666) {
    // Without O_NONBLOCK, a pipe in a file's place would hang the call.
    const int fd = TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode));
    if (fd < 0) return Error((flags & O_CREAT) != 0 ? "create" : "open", path);
    return OpenFile(fd, path);
  }

  int fd() const { return fd_.get(); }
  const Path& path() const { return path_; }

  absl::Status Sync() const {
    if (TEMP_FAILURE_RETRY(fsync(fd())) == 0) return absl::OkStatus();
    const bool unsupported = errno == EINVAL;
    const absl::Status error = Error("sync", path_);
    return unsupported ? absl::UnimplementedError(error.message()) : error;
  }
  absl::Status Close() { return fd_.Close() ? absl::OkStatus() : Error("close", path_); }

 private:
  OpenFile(int fd, Path path) : fd_(fd), path_(std::move(path)) {}

  UniqueDescriptor fd_;
  Path path_;
};

class LocalReadableFile final : public ReadableFile {
 public:
  explicit LocalReadableFile(OpenFile file) : file_(std::move(file)) {}

  absl::StatusOr<size_t> Read(uint64_t offset, std::span<std::byte> out) const override {
    size_t done = 0;
    while (done < out.size()) {
      const ssize_t count = TEMP_FAILURE_RETRY(
          pread(file_.fd(), &out[done], out.size() - done, static_cast<off_t>(offset + done)));
      if (count < 0) return Error("read", file_.path());
      if (count == 0) break;
      done += static_cast<size_t>(count);
    }
    return done;
  }

  void Prefetch(uint64_t offset, uint64_t size) const override {
    constexpr uint64_t kPiece = 128 << 10;  // Linux cuts each hint down to its read-ahead window.
    for (uint64_t at = offset; at < offset + size; at += kPiece) {
      posix_fadvise(file_.fd(), static_cast<off_t>(at), kPiece, POSIX_FADV_WILLNEED);
    }
  }

  void EvictBefore(uint64_t end) const override {
    if (end > 0) posix_fadvise(file_.fd(), 0, static_cast<off_t>(end), POSIX_FADV_DONTNEED);
  }

 private:
  const OpenFile file_;
};

class LocalWritableFile final : public WritableFile {
 public:
  explicit LocalWritableFile(OpenFile file) : file_(std::move(file)) {}

  absl::Status Append(std::span<const std::byte> data) override {
    while (!data.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(write(file_.fd(), data.data(), data.size()));
      if (count < 0) return Error("write", file_.path());
      data = data.subspan(static_cast<size_t>(count));
      size_ += count;
    }
    StartWriteback();
    return absl::OkStatus();
  }

  absl::Status Sync() override { return file_.Sync(); }
  absl::Status Close() override { return file_.Close(); }

 private:
  // Lets the disk work while the caller does. Only a hint: Sync reports any error.
  void StartWriteback() {
    constexpr off_t kStep = 4 << 20;
    const off_t end = size_ / kStep * kStep;
    if (end == written_back_) return;
    sync_file_range(file_.fd(), written_back_, end - written_back_, SYNC_FILE_RANGE_WRITE);
    written_back_ = end;
  }

  OpenFile file_;
  off_t size_ = 0;
  off_t written_back_ = 0;
};

class LocalAppendableFile final : public AppendableFile {
 public:
  explicit LocalAppendableFile(OpenFile file) : file_(std::move(file)) {}

  // Gives back what was set aside. If that fails, the space is only held until the file goes.
  ~LocalAppendableFile() override {
    if (reserved_end_ == 0) return;
    if (const off_t size = lseek(file_.fd(), 0, SEEK_END); size >= 0) Truncate(size).IgnoreError();
  }

  absl::Status Append(const Bytes& data) override {
    std::vector<iovec> pieces;
    pieces.reserve(data.pieces().size());
    for (const Bytes::Piece& piece : data.pieces()) {
      pieces.push_back({const_cast<std::byte*>(piece.data.data()), piece.data.size()});
    }
    for (std::span<iovec> rest = pieces; !rest.empty();) {
      const auto count = static_cast<int>(std::min<size_t>(rest.size(), IOV_MAX));
      const ssize_t written = TEMP_FAILURE_RETRY(writev(file_.fd(), rest.data(), count));
      if (written < 0) return Error("write", file_.path());
      rest = Skip(rest, static_cast<size_t>(written));
    }
    return absl::OkStatus();
  }

  bool Reserve(uint64_t bytes) override {
    constexpr off_t kAhead = 32 << 20;
    const off_t size = lseek(file_.fd(), 0, SEEK_END);
    const off_t end = size + static_cast<off_t>(bytes);
    rlimit limit = {};
    if (size < 0 || getrlimit(RLIMIT_FSIZE, &limit) != 0 || std::cmp_greater(end, limit.rlim_cur)) {
      return false;
    }
    if (end <= reserved_end_) return true;
    if (fallocate(file_.fd(), FALLOC_FL_KEEP_SIZE, size, end + kAhead - size) != 0) {
      Truncate(size).IgnoreError();  // Gives back what it did get, which may be all that is left.
      return false;
    }
    reserved_end_ = end + kAhead;
    return true;
  }

  bool CanReserve() override {
    return fallocate(file_.fd(), FALLOC_FL_KEEP_SIZE, 0, 1) == 0 ||
           (errno != EOPNOTSUPP && errno != ENOSYS);
  }

  absl::Status Truncate(uint64_t size) override {
    reserved_end_ = 0;
    return Check(TEMP_FAILURE_RETRY(ftruncate(file_.fd(), static_cast<off_t>(size))), "truncate",
                 file_.path());
  }

  absl::Status Sync() override {
    return Check(TEMP_FAILURE_RETRY(fdatasync(file_.fd())), "sync", file_.path());
  }

 private:
  static std::span<iovec> Skip(std::span<iovec> pieces, size_t bytes) {
    for (; !pieces.empty() && bytes >= pieces.front().iov_len; pieces = pieces.subspan(1)) {
      bytes -= pieces.front().iov_len;
    }
    if (bytes > 0) {
      iovec& first = pieces.front();
      first = {static_cast<std::byte*>(first.iov_base) + bytes, first.iov_len - bytes};
    }
    return pieces;
  }

  const OpenFile file_;
  off_t reserved_end_ = 0;
};

class LocalLock final : public FileLock {
 public:
  LocalLock(OpenFile file, uint64_t identity) : file_(std::move(file)), identity_(identity) {}

  uint64_t identity() const override { return identity_; }

 private:
  const OpenFile file_;
  const uint64_t identity_;
};

class Local final : public FileSystem {
 public:
  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const Path& path) override {
    TK_ASSIGN_OR_RETURN(OpenFile file, OpenFile::Open(path, O_RDONLY));
    return std::make_unique<LocalReadableFile>(std::move(file));
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const Path& path) override {
    TK_ASSIGN_OR_RETURN(OpenFile file, OpenFile::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
    return std::make_unique<LocalWritableFile>(std::move(file));
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> CreatePrivate(const Path& path) override {
    TK_ASSIGN_OR_RETURN(OpenFile file, OpenFile::Open(path, O_WRONLY | O_CREAT | O_EXCL, 0600));
    return std::make_unique<LocalWritableFile>(std::move(file));
  }

  absl::StatusOr<std::unique_ptr<AppendableFile>> OpenToAppend(const Path& path) override {
    TK_ASSIGN_OR_RETURN(OpenFile file, OpenFile::Open(path, O_WRONLY | O_CREAT | O_APPEND));
    return std::make_unique<LocalAppendableFile>(std::move(file));
  }

  absl::StatusOr<FileInfo> Stat(const Path& path) override {
    struct stat info = {};
    TK_RETURN_IF_ERROR(Check(stat(path.c_str(), &info), "find", path));
    return FileInfo{static_cast<uint64_t>(info.st_size), S_ISDIR(info.st_mode), Identity(info)};
  }

  absl::StatusOr<std::vector<std::string>> List(const Path& directory) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) return Error("list", directory, error.value());
    std::ranges::sort(names);
    return names;
  }

  absl::Status MakeDirectory(const Path& path) override {
    if (mkdir(path.c_str(), 0777) == 0 || errno == EEXIST) return absl::OkStatus();
    return Error("create", path);
  }

  absl::Status Remove(const Path& path) override {
    return Check(std::remove(path.c_str()), "remove", path);
  }

  absl::Status Rename(const Path& from, const Path& to) override {
    return Check(std::rename(from.c_str(), to.c_str()), "rename", from);
  }

  absl::Status Link(const Path& from, const Path& to) override {
    if (link(from.c_str(), to.c_str()) == 0) return absl::OkStatus();
    const bool unsupported =
        errno == EXDEV || errno == EPERM || errno == EMLINK || errno == ENOTSUP || errno == ENOSYS;
    const bool exists = errno == EEXIST;
    const absl::Status error = Error("link", to);
    if (exists) return absl::AlreadyExistsError(error.message());
    return unsupported ? absl::UnimplementedError(error.message()) : error;
  }

  absl::Status Sync(const Path& path) override {
    TK_ASSIGN_OR_RETURN(const OpenFile file, OpenFile::Open(path, O_RDONLY));
    return file.Sync();
  }

  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const Path& path, LockMode mode) override {
    const bool shared = mode == LockMode::kShared;
    // NFS gives an exclusive lock only to a writer.
    TK_ASSIGN_OR_RETURN(OpenFile file, OpenFile::Open(path, shared ? O_RDONLY : O_RDWR));
    if (TEMP_FAILURE_RETRY(flock(file.fd(), (shared ? LOCK_SH : LOCK_EX) | LOCK_NB)) != 0) {
      if (errno == EWOULDBLOCK) return std::unique_ptr<FileLock>();
      return Error("lock", path);
    }
    struct stat info = {};
    TK_RETURN_IF_ERROR(Check(fstat(file.fd(), &info), "lock", path));
    return std::make_unique<LocalLock>(std::move(file), Identity(info));
  }
};

}  // namespace

FileSystem& LocalFileSystem() {
  static Local local;
  static const std::unique_ptr<FileSystem> revalidating = RevalidatingFileSystem(local);
  return *revalidating;
}

}  // namespace tensorkeep::base
