#include "checkpoint/mirror/transfer.h"

#include <algorithm>
#include <vector>

#include "checkpoint/tools/verify.h"

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;

}  // namespace

absl::StatusOr<bool> IsIntact(FileSystem& fs, const Path& path, const SavedFile& file) {
  const absl::StatusOr<FileInfo> info = fs.Stat(path);
  if (absl::IsNotFound(info.status())) return false;
  TK_RETURN_IF_ERROR(info.status());
  if (info->is_directory || info->size != file.size) return false;
  TK_ASSIGN_OR_RETURN(const uint64_t checksum, QuickChecksum(fs, path));
  return checksum == file.checksum;
}

absl::Status TransferFile(const SavedFile& file, FileSystem& from_fs, const Path& from,
                          FileSystem& to_fs, const Path& to, const std::stop_token& stop) {
  constexpr uint64_t kPieceBytes = 4 << 20;
  TK_ASSIGN_OR_RETURN(const bool intact, IsIntact(from_fs, from, file));
  if (!intact) return absl::DataLossError(from.string() + " is missing, truncated or corrupt");
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<ReadableFile> source, from_fs.Open(from));
  TK_RETURN_IF_ERROR(RemoveAll(to_fs, to));  // Some buckets refuse to write over a file.
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> copy, to_fs.Create(to));
  std::vector<std::byte> piece(std::min(file.size, kPieceBytes));
  for (uint64_t offset = 0; offset < file.size; offset += piece.size()) {
    if (stop.stop_requested()) return absl::CancelledError("stopped copying " + from.string());
    TK_ASSIGN_OR_RETURN(const size_t size, source->Read(offset, piece));
    TK_RETURN_IF_ERROR(copy->Append(std::span(piece).first(size)));
  }
  TK_RETURN_IF_ERROR(copy->Sync());
  TK_RETURN_IF_ERROR(copy->Close());
  TK_ASSIGN_OR_RETURN(const bool arrived, IsIntact(to_fs, to, file));
  if (arrived) return absl::OkStatus();
  return absl::UnknownError(
      absl::StrCat(to.string(), " does not read back as it was written; check its storage"));
}

absl::Status WriteInPlace(FileSystem& fs, const Path& path, std::string_view contents) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file, fs.Create(path));
  TK_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(contents))));
  TK_RETURN_IF_ERROR(file->Sync());
  TK_RETURN_IF_ERROR(file->Close());
  return fs.Sync(path.parent_path());
}

}  // namespace tensorkeep::checkpoint
