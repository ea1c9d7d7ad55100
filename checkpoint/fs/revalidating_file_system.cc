#include "checkpoint/fs/revalidating_file_system.h"

#include <type_traits>

namespace tensorkeep::checkpoint {
namespace {

class Revalidating final : public FileSystem {
 public:
  explicit Revalidating(FileSystem& base) : base_(base) {}

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const Path& path) override {
    return Retry([&] { return base_.Open(path); }, path);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const Path& path) override {
    return Retry([&] { return base_.Create(path); }, path);
  }
  absl::StatusOr<std::unique_ptr<AppendableFile>> OpenToAppend(const Path& path) override {
    return Retry([&] { return base_.OpenToAppend(path); }, path);
  }
  absl::StatusOr<FileInfo> Stat(const Path& path) override {
    return Retry([&] { return base_.Stat(path); }, path);
  }
  absl::StatusOr<std::vector<std::string>> List(const Path& directory) override {
    return Retry([&] { return base_.List(directory); }, directory);
  }
  absl::Status MakeDirectory(const Path& path) override {
    return Retry([&] { return base_.MakeDirectory(path); }, path);
  }
  absl::Status Remove(const Path& path) override {
    return Retry([&] { return base_.Remove(path); }, path);
  }
  absl::Status Rename(const Path& from, const Path& to) override {
    return Retry([&] { return base_.Rename(from, to); }, from, to);
  }
  absl::Status Link(const Path& from, const Path& to) override {
    return Retry([&] { return base_.Link(from, to); }, from, to);
  }
  absl::Status Sync(const Path& path) override {
    return Retry([&] { return base_.Sync(path); }, path);
  }
  absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const Path& path, LockMode mode) override {
    return Retry([&] { return base_.TryLock(path, mode); }, path);
  }

 private:
  static bool Missed(const absl::Status& status) { return absl::IsNotFound(status); }
  template <class T>
  static bool Missed(const absl::StatusOr<T>& result) {
    return Missed(result.status());
  }

  template <class Call, class... Paths>
  std::invoke_result_t<Call> Retry(Call call, const Paths&... paths) {
    auto result = call();
    if (Missed(result) && (OpenParent(paths) && ...)) return call();
    return result;
  }

  // False if there is really no such directory.
  bool OpenParent(const Path& path) {
    const Path parent = path.has_parent_path() ? path.parent_path() : ".";
    return parent != path && !Missed(Open(parent));
  }

  FileSystem& base_;
};

}  // namespace

std::unique_ptr<FileSystem> RevalidatingFileSystem(FileSystem& base) {
  return std::make_unique<Revalidating>(base);
}

}  // namespace tensorkeep::checkpoint
