#include "tests/checkpoint/support/shared_storage.h"

#include <utility>

namespace tensorkeep::checkpoint {
namespace {

class CountedFile final : public ReadableFile {
 public:
  CountedFile(std::unique_ptr<ReadableFile> file, std::atomic<uint64_t>& bytes)
      : file_(std::move(file)), bytes_(bytes) {}

  absl::StatusOr<size_t> Read(uint64_t offset, std::span<std::byte> out) const override {
    TK_ASSIGN_OR_RETURN(const size_t size, file_->Read(offset, out));
    bytes_ += size;
    return size;
  }

 private:
  const std::unique_ptr<ReadableFile> file_;
  std::atomic<uint64_t>& bytes_;
};

}  // namespace

absl::Status ProxyFileSystem::Count(Call call, const Path& path) {
  ++calls_;
  return Intercept(call, path);
}

absl::StatusOr<std::unique_ptr<ReadableFile>> ProxyFileSystem::Open(const Path& path) {
  TK_RETURN_IF_ERROR(Count(Call::kOpen, path));
  TK_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, base_.Open(path));
  return std::make_unique<CountedFile>(std::move(file), bytes_read_);
}

absl::StatusOr<std::unique_ptr<WritableFile>> ProxyFileSystem::Create(const Path& path) {
  TK_RETURN_IF_ERROR(Count(Call::kCreate, path));
  return base_.Create(path);
}

absl::StatusOr<std::unique_ptr<AppendableFile>> ProxyFileSystem::OpenToAppend(const Path& path) {
  TK_RETURN_IF_ERROR(Count(Call::kCreate, path));
  return base_.OpenToAppend(path);
}

absl::StatusOr<FileInfo> ProxyFileSystem::Stat(const Path& path) {
  TK_RETURN_IF_ERROR(Count(Call::kStat, path));
  return base_.Stat(path);
}

absl::StatusOr<std::vector<std::string>> ProxyFileSystem::List(const Path& directory) {
  TK_RETURN_IF_ERROR(Count(Call::kOpen, directory));
  return base_.List(directory);
}

absl::Status ProxyFileSystem::MakeDirectory(const Path& path) {
  TK_RETURN_IF_ERROR(Count(Call::kMkdir, path));
  return base_.MakeDirectory(path);
}

absl::Status ProxyFileSystem::Remove(const Path& path) {
  TK_RETURN_IF_ERROR(Count(Call::kRemove, path));
  return base_.Remove(path);
}

absl::Status ProxyFileSystem::Rename(const Path& from, const Path& to) {
  TK_RETURN_IF_ERROR(Intercept(Call::kStat, from));
  TK_RETURN_IF_ERROR(Count(Call::kRename, to));
  return base_.Rename(from, to);
}

absl::Status ProxyFileSystem::Link(const Path& from, const Path& to) {
  TK_RETURN_IF_ERROR(Intercept(Call::kStat, from));
  TK_RETURN_IF_ERROR(Count(Call::kLink, to));
  return base_.Link(from, to);
}

absl::Status ProxyFileSystem::Sync(const Path& path) {
  TK_RETURN_IF_ERROR(Count(Call::kSync, path));
  return base_.Sync(path);
}

absl::StatusOr<std::unique_ptr<FileLock>> ProxyFileSystem::TryLock(const Path& path,
                                                                   LockMode mode) {
  TK_RETURN_IF_ERROR(Count(Call::kLock, path));
  return base_.TryLock(path, mode);
}

absl::Status NfsClient::Intercept(Call call, const Path& path) {
  const base::MutexLock lock(mutex_);
  const bool makes =
      call == Call::kCreate || call == Call::kMkdir || call == Call::kRename || call == Call::kLink;
  Path reached;
  for (const Path& name : makes ? path.parent_path() : path) {
    reached /= name;
    if (not_found_.contains(reached) || absl::IsNotFound(base().Stat(reached).status())) {
      not_found_.insert(reached);
      return absl::NotFoundError(path.string() + ": No such file or directory");
    }
  }
  if (call == Call::kStat) return absl::OkStatus();
  const Path seen = call == Call::kRemove ? path.parent_path() : reached;
  std::erase_if(not_found_, [&](const Path& name) { return name.parent_path() == seen; });
  return absl::OkStatus();
}

absl::Status Bucket::Intercept(Call call, const Path& path) {
  if (call == Call::kRename || call == Call::kLink || call == Call::kSync || call == Call::kLock) {
    return absl::UnknownError("Function not implemented");
  }
  const absl::StatusOr<FileInfo> info = base().Stat(path);
  if (info.ok() && (call == Call::kCreate || (call == Call::kRemove && info->is_directory))) {
    return absl::PermissionDeniedError(path.string() + ": Operation not permitted");
  }
  const base::MutexLock lock(mutex_);
  if (call == Call::kCreate) created_.insert(path);
  return absl::OkStatus();
}

absl::Status Bucket::Remove(const Path& path) {
  TK_RETURN_IF_ERROR(ProxyFileSystem::Remove(path));
  Path folder = path.parent_path();
  while (folder.has_relative_path() && base().Remove(folder).ok()) folder = folder.parent_path();
  return absl::OkStatus();
}

std::set<FileSystem::Path> Bucket::TakeCreated() {
  const base::MutexLock lock(mutex_);
  return std::exchange(created_, {});
}

}  // namespace tensorkeep::checkpoint
