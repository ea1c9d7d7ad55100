#include "base/file_system.h"

#include <algorithm>
#include <type_traits>
#include <utility>

namespace tensorkeep::base {
namespace {

using Path = std::filesystem::path;

Path ParentOf(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

class Revalidating final : public FileSystem {
 public:
  explicit Revalidating(FileSystem& base) : base_(base) {}

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const Path& path) override {
    return Retry([&] { return base_.Open(path); }, path);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const Path& path) override {
    return Retry([&] { return base_.Create(path); }, path);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> CreatePrivate(const Path& path) override {
    return Retry([&] { return base_.CreatePrivate(path); }, path);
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
    const Path parent = ParentOf(path);
    return parent != path && !Missed(Open(parent));
  }

  FileSystem& base_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AppendableFile>> FileSystem::OpenToAppend(const Path& path) {
  return absl::UnimplementedError(
      absl::StrCat("cannot append to ", path.string(), " on this kind of storage"));
}

absl::StatusOr<std::unique_ptr<WritableFile>> FileSystem::CreatePrivate(const Path& path) {
  return absl::UnimplementedError(
      absl::StrCat("cannot keep ", path.string(), " private on this kind of storage"));
}

absl::StatusOr<bool> Exists(FileSystem& fs, const Path& path) {
  absl::Status status = fs.Stat(path).status();
  if (status.ok() || absl::IsNotFound(status)) return status.ok();
  return status;
}

absl::StatusOr<std::string> ReadFile(FileSystem& fs, const Path& path) {
  constexpr uint64_t kMaxBytes = uint64_t{1} << 30;
  TK_ASSIGN_OR_RETURN(const FileInfo info, fs.Stat(path));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<ReadableFile> file, fs.Open(path));
  std::string contents;
  // The size is a guess: the name may be another file's by now. Only a short read shows the end.
  for (uint64_t guess = info.size; guess <= kMaxBytes; guess = 2 * contents.size()) {
    const size_t done = contents.size();
    contents.resize(guess + 1);
    TK_ASSIGN_OR_RETURN(
        const size_t size,
        file->Read(done, std::as_writable_bytes(std::span(contents).subspan(done))));
    contents.resize(done + size);
    if (contents.size() <= guess) return contents;
  }
  return absl::DataLossError(
      absl::StrCat(path.string(), " should be a small file, and has at least ",
                   std::max<uint64_t>(info.size, contents.size()), " bytes"));
}

absl::Status Touch(FileSystem& fs, const Path& path) {
  const absl::StatusOr<std::unique_ptr<WritableFile>> file = fs.Create(path);
  if (!file.ok()) return fs.Stat(path).ok() ? absl::OkStatus() : file.status();
  TK_RETURN_IF_ERROR((*file)->Sync());
  return (*file)->Close();
}

absl::StatusOr<std::unique_ptr<DraftFile>> DraftFile::Create(FileSystem& fs, const Path& draft,
                                                             Path path) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> file, fs.Create(draft));
  return std::make_unique<DraftFile>(fs, std::move(file), draft, std::move(path));
}

DraftFile::DraftFile(FileSystem& fs, std::unique_ptr<WritableFile> file, Path draft, Path path)
    : fs_(fs), file_(std::move(file)), draft_(std::move(draft)), path_(std::move(path)) {}

DraftFile::~DraftFile() {
  file_.reset();
  if (!draft_.empty()) fs_.Remove(draft_).IgnoreError();  // Nothing reads one that stays.
}

absl::Status DraftFile::Close() {
  return file_ ? std::exchange(file_, nullptr)->Close() : absl::OkStatus();
}

absl::Status DraftFile::Publish() {
  TK_RETURN_IF_ERROR(Close());
  TK_RETURN_IF_ERROR(fs_.Rename(draft_, path_));
  draft_.clear();
  return absl::OkStatus();
}

absl::Status DraftFile::PublishIfAbsent() {
  TK_RETURN_IF_ERROR(Close());
  const absl::Status linked = fs_.Link(draft_, path_);
  return linked.ok() || absl::IsAlreadyExists(linked) ? absl::OkStatus() : Publish();
}

absl::Status SyncParent(FileSystem& fs, const Path& path) { return fs.Sync(ParentOf(path)); }

absl::Status WriteFileAtomically(FileSystem& fs, const Path& path, std::string_view contents,
                                 Outlasts crash) {
  const bool syncs = crash == Outlasts::kMachine;
  TK_ASSIGN_OR_RETURN(const auto file, DraftFile::Create(fs, path.string() + ".tmp", path));
  TK_RETURN_IF_ERROR(file->Append(contents));
  if (syncs) TK_RETURN_IF_ERROR(file->Sync());
  TK_RETURN_IF_ERROR(file->Publish());
  return syncs ? SyncParent(fs, path) : absl::OkStatus();
}

absl::Status MakeDirectories(FileSystem& fs, const Path& path) {
  TK_ASSIGN_OR_RETURN(const bool exists, Exists(fs, path));
  if (exists) return absl::OkStatus();
  const Path parent = ParentOf(path);
  if (parent != path) TK_RETURN_IF_ERROR(MakeDirectories(fs, parent));
  TK_RETURN_IF_ERROR(fs.MakeDirectory(path));
  return fs.Sync(parent);
}

absl::Status RemoveAll(FileSystem& fs, const Path& path) {
  // Trying this first removes a symbolic link, rather than what it points to.
  absl::Status removed = fs.Remove(path);
  if (removed.ok() || absl::IsNotFound(removed)) return absl::OkStatus();
  if (absl::IsPermissionDenied(removed)) return removed;
  const absl::StatusOr<std::vector<std::string>> names = fs.List(path);
  if (!names.ok()) return removed;
  for (const std::string& name : *names) TK_RETURN_IF_ERROR(RemoveAll(fs, path / name));
  return fs.Remove(path);
}

std::unique_ptr<FileSystem> RevalidatingFileSystem(FileSystem& base) {
  return std::make_unique<Revalidating>(base);
}

}  // namespace tensorkeep::base
