#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <utility>

#include "checkpoint/file_system.h"

namespace tensorkeep::checkpoint {

// The local file system, on which appends to a log, or the opening of a file, can be made to hang.
class StallingFileSystem final : public FileSystem {
 public:
  void Stall() { stalls_ = true; }
  // Instead of appends, the next call that opens a file of this name for reading.
  void StallOpening(std::string name) {
    name_ = std::move(name);
    stalls_opening_ = stalls_ = true;
  }
  void AwaitStall() const { stalled_.wait(false); }
  void Resume() {
    stalls_ = false;
    stalls_.notify_all();
  }

  absl::StatusOr<std::unique_ptr<AppendableFile>> OpenToAppend(const Path& path) override {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<AppendableFile> file, real_.OpenToAppend(path));
    return std::make_unique<File>(*this, std::move(file));
  }

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const Path& path) override {
    if (stalls_opening_ && path.filename() == name_ && stalls_opening_.exchange(false)) Hang();
    return real_.Open(path);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const Path& path) override {
    return real_.Create(path);
  }
  absl::StatusOr<FileInfo> Stat(const Path& path) override { return real_.Stat(path); }
  absl::StatusOr<std::vector<std::string>> List(const Path& path) override {
    return real_.List(path);
  }
  absl::Status MakeDirectory(const Path& path) override { return real_.MakeDirectory(path); }
  absl::Status Remove(const Path& path) override { return real_.Remove(path); }
  absl::Status Rename(const Path& from, const Path& to) override { return real_.Rename(from, to); }
  absl::Status Link(const Path& from, const Path& to) override { return real_.Link(from, to); }
  absl::Status Sync(const Path& path) override { return real_.Sync(path); }
  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const Path& path, LockMode mode) override {
    return real_.TryLock(path, mode);
  }

 private:
  class File final : public AppendableFile {
   public:
    File(StallingFileSystem& owner, std::unique_ptr<AppendableFile> file)
        : owner_(owner), file_(std::move(file)) {}

    absl::Status Append(const base::Bytes& data) override {
      if (owner_.stalls_ && owner_.name_.empty()) owner_.Hang();
      return file_->Append(data);
    }
    // So that a large push is logged while it is applied, whatever the disk.
    bool Reserve(uint64_t /*bytes*/) override { return true; }
    absl::Status Truncate(uint64_t size) override { return file_->Truncate(size); }
    absl::Status Sync() override { return file_->Sync(); }

   private:
    StallingFileSystem& owner_;
    const std::unique_ptr<AppendableFile> file_;
  };

  void Hang() {
    stalled_ = true;
    stalled_.notify_all();
    stalls_.wait(true);
  }

  FileSystem& real_ = LocalFileSystem();
  std::string name_;
  std::atomic<bool> stalls_opening_ = false;
  std::atomic<bool> stalls_ = false;
  std::atomic<bool> stalled_ = false;
};

}  // namespace tensorkeep::checkpoint
