#include "checkpoint/fs/file_system.h"

#include <algorithm>

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;

Path ParentOf(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

absl::StatusOr<std::unique_ptr<AppendableFile>> FileSystem::OpenToAppend(const Path& path) {
  return absl::UnimplementedError(
      absl::StrCat("cannot append to ", path.string(), " on this kind of storage"));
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

absl::Status WriteFileAtomically(FileSystem& fs, const Path& path, std::string_view contents) {
  const Path draft = path.string() + ".tmp";
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file, fs.Create(draft));
  TK_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(contents))));
  TK_RETURN_IF_ERROR(file->Sync());
  TK_RETURN_IF_ERROR(file->Close());
  TK_RETURN_IF_ERROR(fs.Rename(draft, path));
  return fs.Sync(ParentOf(path));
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

}  // namespace tensorkeep::checkpoint
