#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "checkpoint/file_system.h"

// How shared storage differs from a local disk, on top of any file system. All are thread-safe.
namespace tensorkeep::checkpoint {

// Passes each call on, unless Intercept() fails it. Counts the calls, and the bytes that are read.
class ProxyFileSystem : public FileSystem {
 public:
  enum class Call : uint8_t {
    kOpen,
    kStat,
    kCreate,
    kMkdir,
    kRemove,
    kRename,
    kLink,
    kSync,
    kLock
  };

  explicit ProxyFileSystem(FileSystem& base) : base_(base) {}

  int64_t calls() const { return calls_; }
  uint64_t bytes_read() const { return bytes_read_; }

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const Path& path) override;
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const Path& path) override;
  absl::StatusOr<std::unique_ptr<AppendableFile>> OpenToAppend(const Path& path) override;
  absl::StatusOr<FileInfo> Stat(const Path& path) override;
  absl::StatusOr<std::vector<std::string>> List(const Path& directory) override;
  absl::Status MakeDirectory(const Path& path) override;
  absl::Status Remove(const Path& path) override;
  absl::Status Rename(const Path& from, const Path& to) override;
  absl::Status Link(const Path& from, const Path& to) override;
  absl::Status Sync(const Path& path) override;
  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const Path& path, LockMode mode) override;

 protected:
  FileSystem& base() const { return base_; }
  // Listing is kOpen. A rename or a link is kStat of its source, and then itself for its target.
  virtual absl::Status Intercept(Call /*call*/, const Path& /*path*/) { return absl::OkStatus(); }

 private:
  absl::Status Count(Call call, const Path& path);

  FileSystem& base_;
  std::atomic<int64_t> calls_ = 0;
  std::atomic<uint64_t> bytes_read_ = 0;
};

// One machine's mount of `server`, within the time for which NFS caches lookups. A name that was
// not found stays so, until this client opens or changes its directory.
class NfsClient final : public ProxyFileSystem {
 public:
  explicit NfsClient(FileSystem& server) : ProxyFileSystem(server) {}

 private:
  absl::Status Intercept(Call call, const Path& path) override;

  base::Mutex mutex_;
  std::set<Path> not_found_ ABSL_GUARDED_BY(mutex_);
};

// As Mountpoint for Amazon S3 with --allow-delete. There is no hard link, rename, lock or directory
// sync, and no file is written twice. A directory cannot be removed, but goes with its last file.
class Bucket final : public ProxyFileSystem {
 public:
  explicit Bucket(FileSystem& base) : ProxyFileSystem(base) {}

  absl::Status Remove(const Path& path) override;

  // The files that were made since the last call.
  std::set<Path> TakeCreated();

 private:
  absl::Status Intercept(Call call, const Path& path) override;

  base::Mutex mutex_;
  std::set<Path> created_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::checkpoint
