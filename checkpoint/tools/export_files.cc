#include "checkpoint/tools/export_files.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;

constexpr size_t kBufferedIds = 1 << 17;

absl::Status RemoveIfThere(FileSystem& fs, const Path& path) {
  const absl::Status status = fs.Remove(path);
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace

ExportFiles::~ExportFiles() {
  for (const Path& path : unwanted_) fs_.Remove(path).IgnoreError();
}

Path ExportFiles::PartPath(size_t part, size_t parts) const {
  if (parts == 1) return output_;
  return output_.parent_path() / absl::StrFormat("%s-%05d-of-%05d%s", output_.stem().string(),
                                                 part + 1, parts, output_.extension().string());
}

Path ExportFiles::NewTemporaryName() {
  return absl::StrCat(output_.string(), ".", getpid(), "-", temporaries_++, ".tmp");
}

Path ExportFiles::NewScratch() { return unwanted_.emplace_back(NewTemporaryName()); }

absl::StatusOr<DraftFile*> ExportFiles::Create(const Path& path) {
  TK_ASSIGN_OR_RETURN(auto draft, DraftFile::Create(fs_, NewTemporaryName(), path));
  return drafts_.emplace_back(std::move(draft)).get();
}

absl::Status ExportFiles::Publish() {
  // An earlier export's index must never point at this one's parts, nor its one file outlast them.
  TK_RETURN_IF_ERROR(RemoveIfThere(fs_, IndexPath()));
  const size_t scratch_files = unwanted_.size();
  for (const std::unique_ptr<DraftFile>& draft : drafts_) {
    TK_RETURN_IF_ERROR(draft->Publish());
    unwanted_.push_back(draft->path());
  }
  if (drafts_.size() > 1) TK_RETURN_IF_ERROR(RemoveIfThere(fs_, output_));
  TK_RETURN_IF_ERROR(base::SyncParent(fs_, output_));
  unwanted_.resize(scratch_files);
  return absl::OkStatus();
}

absl::Status IdSpool::Add(int64_t id) {
  buffer_.push_back(id);
  ++size_;
  return buffer_.size() < kBufferedIds ? absl::OkStatus() : Flush();
}

absl::Status IdSpool::Flush() {
  if (!writer_) {
    TK_ASSIGN_OR_RETURN(writer_, fs_.Create(path_));
  }
  TK_RETURN_IF_ERROR(writer_->Append(std::as_bytes(std::span(buffer_))));
  buffer_.clear();
  return absl::OkStatus();
}

absl::Status IdSpool::Read(int64_t first, std::span<int64_t> ids) {
  if (!reader_) {
    TK_RETURN_IF_ERROR(Flush());
    TK_RETURN_IF_ERROR(writer_->Close());
    TK_ASSIGN_OR_RETURN(reader_, fs_.Open(path_));
  }
  TK_ASSIGN_OR_RETURN(const size_t read,
                      reader_->Read(first * sizeof(int64_t), std::as_writable_bytes(ids)));
  if (read == ids.size_bytes()) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(path_.string(), " was cut short by another process"));
}

}  // namespace tensorkeep::checkpoint
