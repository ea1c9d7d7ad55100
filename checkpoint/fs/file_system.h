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

namespace tensorkeep::checkpoint {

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

  // Hints that these bytes will be read soon, and that those before `end` will not be. The second
  // starts writing them to the disk, and frees the memory of those that have arrived there.
  virtual void Prefetch(uint64_t /*offset*/, uint64_t /*size*/) const {}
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
  virtual absl::Status Append(const base::Bytes& data) = 0;
  // Sets aside space for the next `bytes`, so that only a failing device can refuse them. False if
  // that cannot be done.
  virtual bool Reserve(uint64_t bytes) = 0;
  // Whether the storage can do that at all.
  virtual bool CanReserve() { return true; }
  virtual absl::Status Truncate(uint64_t size) = 0;
  virtual absl::Status Sync() = 0;
};

// Held until it is destroyed or its process dies.
class FileLock {
 public:
  virtual ~FileLock() = default;

  // Of the locked file, which may since have lost its name.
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
  // UNIMPLEMENTED where there can be no hard link.
  virtual absl::Status Link(const Path& from, const Path& to) = 0;
  // Makes a file's contents or a directory's entries durable.
  virtual absl::Status Sync(const Path& path) = 0;

  // Locks a file that exists, against this process too. Returns null if a conflicting lock is
  // held. A shared lock needs no right to write.
  virtual absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const Path& path, LockMode mode) = 0;
};

// The operating system's.
FileSystem& LocalFileSystem();

absl::StatusOr<bool> Exists(FileSystem& fs, const std::filesystem::path& path);

// All of a small file, even if it is replaced meanwhile.
absl::StatusOr<std::string> ReadFile(FileSystem& fs, const std::filesystem::path& path);

// Makes an empty file and syncs it, but not its directory. OK if it exists and cannot be written
// again, as in a bucket.
absl::Status Touch(FileSystem& fs, const std::filesystem::path& path);

// After a crash `path` has its old contents or the new ones. Uses the name `path` + ".tmp".
absl::Status WriteFileAtomically(FileSystem& fs, const std::filesystem::path& path,
                                 std::string_view contents);

// Makes whichever of `path` and its ancestors are missing, durably.
absl::Status MakeDirectories(FileSystem& fs, const std::filesystem::path& path);

// Removes a file, or a directory with its contents. OK if there is none.
absl::Status RemoveAll(FileSystem& fs, const std::filesystem::path& path);

}  // namespace tensorkeep::checkpoint
