#include "checkpoint/fs/file_placer.h"

#include <algorithm>

#include "checkpoint/mirror/transfer.h"
#include "checkpoint/store/database.h"
#include "checkpoint/tools/verify.h"

namespace tensorkeep::checkpoint {

FilePlacer::FilePlacer(const CheckpointStore& store, int32_t shard,
                       std::span<const SavedFile> published, Version first)
    : store_(store), shard_(shard), published_(published), first_(first) {}

absl::Status FilePlacer::Place(const std::filesystem::path& from, const std::filesystem::path& to) {
  FileSystem& fs = store_.fs();
  const std::string name = from.filename();
  const auto earlier = std::ranges::find(published_, name, &SavedFile::name);
  if (!IsSst(name) || earlier == published_.end()) {
    TK_ASSIGN_OR_RETURN(const FileInfo info, fs.Stat(from));
    TK_ASSIGN_OR_RETURN(const uint64_t checksum, QuickChecksum(fs, from));
    return TransferFile({name, info.size, checksum}, fs, from, fs, to);
  }
  TK_ASSIGN_OR_RETURN(const bool linked, LinkFromEarlier(*earlier, to));
  if (linked) return absl::OkStatus();
  copied_again_bytes_ += earlier->size;
  return TransferFile(*earlier, fs, from, fs, to);
}

// A version need not be committed: the checksum covers the file's unique id, so a match is a copy
// that one of this database's finished saves has synced.
absl::StatusOr<bool> FilePlacer::LinkFromEarlier(const SavedFile& file,
                                                 const std::filesystem::path& to) {
  FileSystem& fs = store_.fs();
  if (!versions_) {
    TK_ASSIGN_OR_RETURN(versions_, store_.Folders());
    std::erase_if(*versions_, [&](Version version) { return version < first_; });
    std::ranges::reverse(*versions_);
  }
  for (const Version version : *versions_) {
    const absl::Status linked = fs.Link(store_.ShardDir(version, shard_) / file.name, to);
    if (absl::IsNotFound(linked)) continue;
    // The storage has no hard links, or NFS has lost the file. A lasting fault fails the copy too.
    if (!linked.ok()) return false;
    // Looking at the link needs no pin: the master may remove the version at any time.
    if (IsIntact(fs, to, file).value_or(false)) return true;
    TK_RETURN_IF_ERROR(fs.Remove(to));
  }
  return false;
}

}  // namespace tensorkeep::checkpoint
