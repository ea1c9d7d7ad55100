#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "checkpoint/file_system.h"

namespace tensorkeep::checkpoint {

// A file system in memory that fails on request and knows what was synced. It starts as an empty
// "/". Link to tk_fault_file_system. Thread-safe.
class FaultFileSystem final : public FileSystem {
 public:
  enum class Fault : uint8_t {
    kOneError,  // That operation alone fails.
    kFullDisk,  // From then on, whatever needs space fails.
    kCrash,     // From then on, everything fails.
  };

  FaultFileSystem();

  // Counts every call so far, those on open files too.
  int64_t operations() const;

  // Lets `operations` more succeed, and then starts the fault.
  void FailAfter(int64_t operations, Fault fault);
  // Whether any operation has failed since FailAfter.
  bool failed() const;
  void Heal();

  // From now on an append that would take used_bytes() past `bytes` fails, having filled the disk.
  void SetCapacity(std::optional<uint64_t> bytes);

  // From now on no space can be reserved, and a file that is past the capacity fails at its sync.
  void WriteAsNfsDoes();

  // Makes `path`, durably, as the root of another device, with a "lost+found". No link or rename
  // crosses into it or out of it, and it cannot itself be removed or renamed.
  absl::Status Mount(const Path& path);

  // Cuts the power: drops file contents and directory changes that were not synced, and heals.
  // With a seed, a random half of them survives. Close all files and locks first.
  void DropUnsynced(std::optional<uint64_t> seed = std::nullopt);

  // Counts hard-linked files once.
  uint64_t used_bytes() const;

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

 private:
  struct Node;
  class File;
  class Lock;
  enum class Needs : uint8_t { kNothing, kSpace };

  absl::Status Count(const Path& path, Needs needs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t FreeBytes() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::shared_ptr<Node>> Find(const Path& path) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<Node> NewNode(bool is_directory, uint64_t device)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable base::Mutex mutex_;  // Guards every node too.
  uint64_t nodes_made_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<Node> root_ ABSL_GUARDED_BY(mutex_);
  int64_t operations_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<int64_t> fault_at_ ABSL_GUARDED_BY(mutex_);
  Fault fault_ ABSL_GUARDED_BY(mutex_) = Fault::kOneError;
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<uint64_t> capacity_ ABSL_GUARDED_BY(mutex_);
  bool nfs_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensorkeep::checkpoint
