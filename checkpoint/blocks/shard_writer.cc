#include "checkpoint/blocks/shard_writer.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "base/system.h"
#include "base/text.h"
#include "checkpoint/blocks/block.h"
#include "checkpoint/blocks/database.h"
#include "checkpoint/store/verify.h"

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;

// Each increment slows every read a little.
constexpr int kMaxUnmergedIncrements = 16;
constexpr size_t kMaxOverlappingFiles = 128;

absl::StatusOr<SavedFile> SyncAndDescribe(FileSystem& fs, const Path& path) {
  // SST files were synced when they were written or copied.
  if (!IsSst(path.native())) TK_RETURN_IF_ERROR(fs.Sync(path));
  TK_ASSIGN_OR_RETURN(const FileInfo info, fs.Stat(path));
  TK_ASSIGN_OR_RETURN(const uint64_t checksum, QuickChecksum(fs, path));
  return SavedFile{path.filename(), info.size, checksum};
}

// Puts a working database's files into one new checkpoint where they cannot be linked, as when the
// shard's folder is a volume of its own. An SST file is linked from an earlier version that still
// has it intact, and anything else is copied. Not thread-safe.
class FilePlacer {
 public:
  // `published` are the files of the database's last checkpoint, and `first` is the version of its
  // first. `store` and `published` must outlive this.
  FilePlacer(const CheckpointStore& store, int32_t shard, std::span<const SavedFile> published,
             Version first);

  // Leaves the contents of `to` durable, though not its name. DATA_LOSS if it has to copy a
  // published file that has changed since.
  absl::Status Place(const Path& from, const Path& to);

  // The size of the published files that no version could supply.
  uint64_t copied_again_bytes() const { return copied_again_bytes_; }

 private:
  absl::StatusOr<bool> LinkFromEarlier(const SavedFile& file, const Path& to);

  const CheckpointStore& store_;
  const int32_t shard_;
  const std::span<const SavedFile> published_;
  const Version first_;
  std::optional<std::vector<Version>> versions_;  // Newest first. Listed when first needed.
  uint64_t copied_again_bytes_ = 0;
};

FilePlacer::FilePlacer(const CheckpointStore& store, int32_t shard,
                       std::span<const SavedFile> published, Version first)
    : store_(store), shard_(shard), published_(published), first_(first) {}

absl::Status FilePlacer::Place(const Path& from, const Path& to) {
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
absl::StatusOr<bool> FilePlacer::LinkFromEarlier(const SavedFile& file, const Path& to) {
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
    if (!linked.ok()) {
      TK_RETURN_IF_ERROR(RemoveAll(fs, to));  // Only the answer may have been lost.
      return false;
    }
    // Looking at the link needs no pin: the master may remove the version at any time.
    if (IsIntact(fs, to, file).value_or(false)) return true;
    TK_RETURN_IF_ERROR(fs.Remove(to));
  }
  return false;
}

}  // namespace

ShardWriter::ShardWriter(CheckpointStore store, int32_t shard)
    : store_(std::move(store)), shard_(shard) {}

ShardWriter::~ShardWriter() {
  // The next writer's first save removes whatever is left.
  if (database_) Discard().IgnoreError();
}

absl::Status ShardWriter::DiscardIfDamaged() {
  if (database_ && !store_.fs().Stat(DatabaseDir()).ok()) return Discard();
  const CorruptNotes notes(store_);
  for (const SavedFile& file : published_) {
    if (!IsSst(file.name)) continue;
    const absl::StatusOr<SavedFile> now = SyncAndDescribe(store_.fs(), DatabaseDir() / file.name);
    if (!now.ok() || *now != file || notes.Has(file)) return Discard();
  }
  const absl::Status scrubbed =
      scrubber_.Scrub(published_, [this](const SavedFile& file) { return ReadBackCopies(file); });
  return scrubbed.ok() ? absl::OkStatus() : Discard();
}

// On a volume of its own the database has one copy, and the checkpoints share another.
absl::Status ShardWriter::ReadBackCopies(const SavedFile& file) const {
  const Path working = DatabaseDir() / file.name;
  TK_RETURN_IF_ERROR(ReadBack(store_, working, file));
  TK_ASSIGN_OR_RETURN(const FileInfo info, store_.fs().Stat(working));
  // The version may have been removed, and the next save then looks for the file elsewhere.
  const Path saved = store_.ShardDir(last_version_, shard_) / file.name;
  const absl::StatusOr<FileInfo> copy = store_.fs().Stat(saved);
  if (!copy.ok() || copy->identity == info.identity) return absl::OkStatus();
  return ReadBack(store_, saved, file);
}

// A damaged file must not get a fresh checksum.
absl::Status ShardWriter::CheckUnchanged(const Path& folder, const SavedFile& file) const {
  const auto earlier = std::ranges::find(published_, file.name, &SavedFile::name);
  if (!IsSst(file.name) || earlier == published_.end() || *earlier == file) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat((folder / file.name).string(), " has been damaged since it was written"));
}

SaveKind ShardWriter::NextKind(uint64_t changed_bytes, uint64_t total_bytes) const {
  // After the model shrinks, the excess of the old full save is waste too.
  const uint64_t excess = base_bytes_ - std::min(base_bytes_, total_bytes);
  const bool full = !database_ || excess + increment_bytes_ + changed_bytes > total_bytes / 2;
  return full ? SaveKind::kFull : SaveKind::kIncremental;
}

absl::StatusOr<std::unique_ptr<ShardWriter::Save>> ShardWriter::Begin(SaveKind kind) {
  if (saving_) return absl::FailedPreconditionError("the shard's last save has not ended");
  if (kind == SaveKind::kFull) {
    TK_RETURN_IF_ERROR(Discard());
    TK_RETURN_IF_ERROR(MakeDirectories(store_.fs(), store_.WorkDir(shard_)));
    TK_ASSIGN_OR_RETURN(database_, Database::Create(store_.fs(), DatabaseDir()));
  } else if (!database_) {
    return absl::FailedPreconditionError(
        "the shard has no save to add to, so this one must be full");
  }
  return std::make_unique<Save>(*this, kind);
}

Path ShardWriter::DatabaseDir() const { return store_.WorkDir(shard_) / "db"; }

absl::Status ShardWriter::Discard() {
  database_.reset();
  published_.clear();
  base_bytes_ = 0;
  increment_bytes_ = 0;
  unmerged_increments_ = 0;
  return RemoveAll(store_.fs(), DatabaseDir());
}

absl::StatusOr<uint64_t> ShardWriter::MergeIfDue() {
  if (unmerged_increments_ <= kMaxUnmergedIncrements &&
      database_->CountOverlappingFiles() <= kMaxOverlappingFiles) {
    return 0;
  }
  unmerged_increments_ = 0;
  return database_->MergeIncrements();
}

absl::Status ShardWriter::Publish(Version version, ShardFiles& saved) {
  FileSystem& fs = store_.fs();
  // The master may have removed an earlier attempt, which NFS finds until its parent is opened.
  fs.Open(store_.CheckpointsDir()).IgnoreError();
  TK_ASSIGN_OR_RETURN(const bool committed, Exists(fs, store_.ManifestPath(version)));
  if (committed) {
    return absl::AlreadyExistsError(
        absl::StrCat(store_.VersionDir(version).string(), " is already a checkpoint"));
  }
  const Path folder = store_.ShardDir(version, shard_);
  TK_RETURN_IF_ERROR(MakeDirectories(fs, folder.parent_path()));
  if (saved.full) base_version_ = version;
  if (has_rival_) {
    const Path draft = absl::StrCat(folder.string(), ".", base::RandomId());
    absl::Status placed = FillFolder(draft, saved);
    if (placed.ok()) placed = fs.Rename(draft, folder);  // Fails if that has any file.
    if (!placed.ok()) {
      RemoveAll(fs, draft).IgnoreError();  // It goes with the version otherwise.
      return fs.Stat(folder).ok() ? absl::AbortedError("another process has saved the shard")
                                  : placed;
    }
  } else {
    TK_RETURN_IF_ERROR(RemoveAll(fs, folder));
    TK_RETURN_IF_ERROR(RemoveAll(fs, folder.string() + ".tmp"));  // Where RocksDB builds it.
    TK_RETURN_IF_ERROR(FillFolder(folder, saved));
  }
  TK_RETURN_IF_ERROR(fs.Sync(folder.parent_path()));
  published_ = saved.files;
  last_version_ = version;
  scrubber_.CountSaved(saved.written_bytes);
  return absl::OkStatus();
}

absl::Status ShardWriter::FillFolder(const Path& folder, ShardFiles& saved) {
  FileSystem& fs = store_.fs();
  FilePlacer placer(store_, shard_, published_, base_version_);
  TK_RETURN_IF_ERROR(database_->LinkInto(
      folder, [&](const Path& from, const Path& to) { return placer.Place(from, to); }));
  saved.written_bytes += placer.copied_again_bytes();

  TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, fs.List(folder));
  for (const std::string& name : names) {
    TK_ASSIGN_OR_RETURN(const SavedFile file, SyncAndDescribe(fs, folder / name));
    TK_RETURN_IF_ERROR(CheckUnchanged(folder, file));
    if (!IsSst(name)) saved.written_bytes += file.size;
    saved.files.push_back(file);
  }
  return fs.Sync(folder);
}

ShardWriter::Save::Save(ShardWriter& writer, SaveKind kind) : writer_(writer), kind_(kind) {
  writer_.saving_ = true;
}

ShardWriter::Save::~Save() {
  if (!ended_) End(/*finished=*/false);
}

void ShardWriter::Save::End(bool finished) {
  ended_ = true;
  writer_.saving_ = false;
  // The next save, which is full, removes whatever is left.
  if (!finished) writer_.Discard().IgnoreError();
}

std::unique_ptr<ShardWriter::Part> ShardWriter::Save::NewPart(int layer) {
  const base::MutexLock lock(mutex_);
  return std::make_unique<Part>(
      *this, writer_.DatabaseDir() / absl::StrCat("part-", parts_made_++, ".sst"), layer);
}

absl::StatusOr<ShardFiles> ShardWriter::Save::Finish(Version version) {
  const base::MutexLock lock(mutex_);
  if (ended_) return absl::FailedPreconditionError("the save has already ended");
  absl::StatusOr<ShardFiles> files = Complete(version);
  End(files.ok());
  return files;
}

absl::Status ShardWriter::Save::CheckParts() {
  if (parts_closed_ != parts_made_) {
    return absl::FailedPreconditionError("a part of the save failed, or was not closed");
  }
  std::ranges::sort(written_, {},
                    [](const Written& part) { return std::tie(part.layer, part.first_key); });
  const auto overlap = [](const Written& a, const Written& b) {
    return a.layer == b.layer && a.last_key >= b.first_key;
  };
  if (std::ranges::adjacent_find(written_, overlap) != written_.end()) {
    return absl::InvalidArgumentError("two parts of the save overlap");
  }
  return absl::OkStatus();
}

absl::StatusOr<ShardFiles> ShardWriter::Save::Complete(Version version) {
  if (version < 0) {
    return absl::InvalidArgumentError(absl::StrCat("versions count from 0, not ", version));
  }
  TK_RETURN_IF_ERROR(CheckParts());
  ShardFiles saved{.full = kind_ == SaveKind::kFull};
  std::map<int, std::vector<std::string>> layers;
  for (const Written& part : written_) {
    layers[part.layer].push_back(part.path);
    saved.written_bytes += part.file_bytes;
    (saved.full ? writer_.base_bytes_ : writer_.increment_bytes_) += part.block_bytes;
  }
  for (const auto& [layer, paths] : layers) TK_RETURN_IF_ERROR(writer_.database_->Ingest(paths));
  if (!saved.full && !layers.empty()) {
    ++writer_.unmerged_increments_;
    TK_ASSIGN_OR_RETURN(saved.merged_bytes, writer_.MergeIfDue());
  }
  TK_RETURN_IF_ERROR(writer_.Publish(version, saved));
  return saved;
}

ShardWriter::Part::Part(Save& save, Path path, int layer)
    : save_(save), written_{.path = std::move(path), .layer = layer} {}

ShardWriter::Part::~Part() = default;

absl::Status ShardWriter::Part::MoveTo(int32_t partition, std::string_view tensor, int64_t id) {
  if (partition != kDensePartition && partition != PartitionOfRow(id)) {
    return absl::InvalidArgumentError(
        absl::StrCat("row ", id, " of ", base::Quote(tensor), " is not in partition ", partition));
  }
  BlockKey{partition, tensor, id}.EncodeTo(written_.last_key);
  if (file_) return absl::OkStatus();
  written_.first_key = written_.last_key;
  TK_ASSIGN_OR_RETURN(
      file_, SstWriter::Create(save_.writer_.store_.fs(), written_.path,
                               save_.kind_ == SaveKind::kIncremental || written_.layer > 0));
  return absl::OkStatus();
}

absl::Status ShardWriter::Part::Put(int32_t partition, std::string_view tensor, int64_t id,
                                    BlockBytes bytes) {
  if (status_.ok()) status_.Update(MoveTo(partition, tensor, id));
  if (status_.ok()) status_.Update(file_->Put(written_.last_key, bytes));
  written_.block_bytes += bytes.size();
  return status_;
}

absl::Status ShardWriter::Part::Delete(int32_t partition, std::string_view tensor, int64_t id) {
  if (status_.ok()) status_.Update(MoveTo(partition, tensor, id));
  if (status_.ok()) status_.Update(file_->Delete(written_.last_key));
  written_.block_bytes += sizeof(id);
  return status_;
}

absl::Status ShardWriter::Part::Close() {
  TK_RETURN_IF_ERROR(status_);
  if (file_) {
    const absl::StatusOr<uint64_t> size = std::exchange(file_, nullptr)->Finish();
    status_ = size.status();
    TK_RETURN_IF_ERROR(status_);
    written_.file_bytes = *size;
  }
  status_ = absl::FailedPreconditionError("the part is closed");
  const base::MutexLock lock(save_.mutex_);
  ++save_.parts_closed_;
  if (written_.file_bytes > 0) save_.written_.push_back(written_);
  return absl::OkStatus();
}

}  // namespace tensorkeep::checkpoint
