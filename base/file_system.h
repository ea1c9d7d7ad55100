#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "tensorkeep/status.h"

namespace tensorkeep::base {

struct FileInfo {
  uint64_t size = 0;
  bool is_directory = false;
  // Shared by hard links. Another file may get it once this one is removed and closed.
  uint64_t identity = 0;
};

// Thread-safe.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  // Returns how many bytes were read: all of `out`, unless the file ends first.
  virtual absl::StatusOr<size_t> Read(uint64_t offset, std::span<std::byte> out) const = 0;

  // Hints that these bytes will be read soon.
  virtual void Prefetch(uint64_t /*offset*/, uint64_t /*size*/) const {}
  // Hints that the bytes before `end` will not be read. Starts writing them to the disk, and frees
  // the memory of those that have arrived there.
  virtual void EvictBefore(uint64_t /*end*/) const {}
};

// Unbuffered, so append in large pieces. Destruction closes the file, ignoring errors.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  virtual absl::Status Append(std::span<const std::byte> data) = 0;
  // Makes the contents durable. The name is not, until its directory is synced.
  virtual absl::Status Sync() = 0;
  virtual absl::Status Close() = 0;
};

// For a log: unbuffered, and never waits for the disk unless it is synced. Destruction closes it.
class AppendableFile {
 public:
  virtual ~AppendableFile() = default;

  // After an error, any first part of `data` may be in the file.
  virtual absl::Status Append(const Bytes& data) = 0;
  // Sets aside space for the next `bytes`, so that only a failing device can refuse them. False if
  // that cannot be done.
  virtual bool Reserve(uint64_t bytes) = 0;
  // Whether the storage can set space aside at all.
  virtual bool CanReserve() { return true; }
  virtual absl::Status Truncate(uint64_t size) = 0;
  virtual absl::Status Sync() = 0;
};

// Held until it is destroyed or its process dies.
class FileLock {
 public:
  virtual ~FileLock() = default;

  // The FileInfo::identity of the locked file, which may since have lost its name.
  virtual uint64_t identity() const = 0;
};

// All of a job's storage goes through one of these, RocksDB's own I/O included. Thread-safe.
// An error names its file. A missing file is NOT_FOUND, and a full disk is RESOURCE_EXHAUSTED.
class FileSystem {
 public:
  using Path = std::filesystem::path;
  enum class LockMode : uint8_t { kShared, kExclusive };

  virtual ~FileSystem() = default;

  virtual absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const Path& path) = 0;
  // Empties the file if it exists.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Create(const Path& path) = 0;
  // Makes a new file that only this user can read. UNIMPLEMENTED on storage that has no owners.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> CreatePrivate(const Path& path);
  // Makes the file if it is missing. UNIMPLEMENTED on storage that cannot hold a log.
  virtual absl::StatusOr<std::unique_ptr<AppendableFile>> OpenToAppend(const Path& path);
  virtual absl::StatusOr<FileInfo> Stat(const Path& path) = 0;
  // Names only, sorted.
  virtual absl::StatusOr<std::vector<std::string>> List(const Path& directory) = 0;

  // Does nothing if it exists.
  virtual absl::Status MakeDirectory(const Path& path) = 0;
  // A file, or an empty directory.
  virtual absl::Status Remove(const Path& path) = 0;
  // Atomic, and replaces a file at `to`.
  virtual absl::Status Rename(const Path& from, const Path& to) = 0;
  // ALREADY_EXISTS if `to` does, and UNIMPLEMENTED where there can be no hard link.
  virtual absl::Status Link(const Path& from, const Path& to) = 0;
  // Makes a file's contents or a directory's entries durable. UNIMPLEMENTED where it cannot.
  virtual absl::Status Sync(const Path& path) = 0;

  // Locks a file that exists, against this process too. Returns null if a conflicting lock is
  // held. A shared lock needs no right to write.
  virtual absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const Path& path, LockMode mode) = 0;
};

// The operating system's file system.
FileSystem& LocalFileSystem();

absl::StatusOr<bool> Exists(FileSystem& fs, const std::filesystem::path& path);

// All of a small file, even if it is replaced meanwhile.
absl::StatusOr<std::string> ReadFile(FileSystem& fs, const std::filesystem::path& path);

// Makes an empty file and syncs it, but not its directory. OK if it exists and cannot be written
// again, as in a bucket.
absl::Status Touch(FileSystem& fs, const std::filesystem::path& path);

// A file that is written under a temporary name, and then takes its real one whole. Destruction
// removes a draft that was not published. To outlast a power cut, sync it before publishing, and
// call SyncParent() after. Not thread-safe.
class DraftFile final : public WritableFile {
 public:
  // `draft` is the temporary name, on the same device as `path`.
  static absl::StatusOr<std::unique_ptr<DraftFile>> Create(FileSystem& fs,
                                                           const std::filesystem::path& draft,
                                                           std::filesystem::path path);
  // Takes over `file`, which has been created as `draft`.
  DraftFile(FileSystem& fs, std::unique_ptr<WritableFile> file, std::filesystem::path draft,
            std::filesystem::path path);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile() override;

  const std::filesystem::path& path() const { return path_; }

  absl::Status Append(std::span<const std::byte> data) override { return file_->Append(data); }
  absl::Status Append(std::string_view text) { return Append(std::as_bytes(std::span(text))); }
  absl::Status Sync() override { return file_->Sync(); }
  // Frees the descriptor early. After it, the file can only be published.
  absl::Status Close() override;

  // Closes the file and renames it, replacing any file at path().
  absl::Status Publish();
  // Publishes the file unless path() exists, which is OK too. Storage without hard links cannot
  // tell atomically, and there the file at path() is replaced.
  absl::Status PublishIfAbsent();

 private:
  FileSystem& fs_;
  std::unique_ptr<WritableFile> file_;  // Null once it is closed.
  std::filesystem::path draft_;         // Empty once it has been renamed.
  const std::filesystem::path path_;
};

// Makes the name of `path` durable, by syncing its directory.
absl::Status SyncParent(FileSystem& fs, const std::filesystem::path& path);

// Which crash a write must outlast.
enum class Outlasts : uint8_t { kProcess, kMachine };

// After such a crash `path` has its old contents or the new ones. Uses the name `path` + ".tmp".
absl::Status WriteFileAtomically(FileSystem& fs, const std::filesystem::path& path,
                                 std::string_view contents, Outlasts crash = Outlasts::kMachine);

// Makes whichever of `path` and its ancestors are missing, durably.
absl::Status MakeDirectories(FileSystem& fs, const std::filesystem::path& path);

// Removes a file, or a directory with its contents. OK if there is none.
absl::Status RemoveAll(FileSystem& fs, const std::filesystem::path& path);

// Never answers NOT_FOUND from a cache. An NFS client remembers for up to a minute that a name was
// missing, though another machine has made it since; but opening the name's directory always asks
// the server whether that has changed. So a call that misses does that, and tries again.
// `base` must outlive the result.
std::unique_ptr<FileSystem> RevalidatingFileSystem(FileSystem& base);

}  // namespace tensorkeep::base
