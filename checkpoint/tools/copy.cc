#include "checkpoint/tools/copy.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <array>

#include "checkpoint/blocks/shard_writer.h"
#include "checkpoint/tools/walk.h"

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;

constexpr uint64_t kPartBytes = 64 << 20;

constexpr const char* kLockFile = "lock";
// All that a copy makes in its directory.
constexpr std::array<const char*, 3> kEntries = {"checkpoints", "shards", kLockFile};

absl::Status CheckShardCount(int32_t count) {
  if (count >= 1 && count <= kPartitionCount) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a job has 1 to ", kPartitionCount, " shards, not ", count));
}

absl::Status CheckVacant(const CheckpointStore& target) {
  const auto refuse = [&](const char* why) {
    return absl::AlreadyExistsError(
        absl::StrCat(target.job_dir().string(), why, "; restore to a new or empty directory"));
  };
  const absl::StatusOr<FileInfo> info = target.fs().Stat(target.job_dir());
  if (absl::IsNotFound(info.status())) return absl::OkStatus();
  TK_RETURN_IF_ERROR(info.status());
  if (!info->is_directory) return refuse(" is a file");
  TK_ASSIGN_OR_RETURN(const std::vector<Version> versions, target.Versions());
  if (!versions.empty()) return refuse(" already holds a job");
  TK_ASSIGN_OR_RETURN(std::vector<std::string> names, target.fs().List(target.job_dir()));
  std::erase(names, "lost+found");
  const auto is_ours = [](const std::string& name) {
    return std::ranges::count(kEntries, name) > 0;
  };
  const bool killed_copy =
      std::ranges::count(names, kLockFile) > 0 && std::ranges::all_of(names, is_ours);
  return names.empty() || killed_copy ? absl::OkStatus() : refuse(" is not empty");
}

// `path` and those of its ancestors that do not exist, innermost first.
absl::StatusOr<std::vector<Path>> MissingDirectories(FileSystem& fs, Path path) {
  std::vector<Path> missing;
  for (; path.has_relative_path(); path = path.parent_path()) {
    TK_ASSIGN_OR_RETURN(const bool exists, Exists(fs, path));
    if (exists) break;
    missing.push_back(path);
  }
  return missing;
}

// A failure leaves no lock file, unless that is another process's.
absl::StatusOr<std::unique_ptr<FileLock>> Lock(const CheckpointStore& target) {
  absl::StatusOr<std::unique_ptr<FileLock>> lock = target.LockJob();
  if (!lock.ok() && !absl::IsFailedPrecondition(lock.status())) {
    target.fs().Remove(target.job_dir() / kLockFile).IgnoreError();
  }
  return lock;
}

// Writes one shard of the copy, as a file for each kPartBytes.
class ShardCopy {
 public:
  ShardCopy(ShardWriter::Save& save, int32_t shard, Manifest& manifest, ReadMeter& meter)
      : save_(save), shard_(shard), manifest_(manifest), meter_(meter), part_(save.NewPart()) {}

  absl::Status CopyFrom(const CheckpointReader& reader) {
    for (size_t tensor = 0; tensor < manifest_.tensors.size(); ++tensor) {
      TK_RETURN_IF_ERROR(CopySlices(reader, tensor));
    }
    const PartitionRange rows = PartitionRange::OfShard(shard_, manifest_.settings.shard_count);
    const auto put = [&](const StoredBlock& row) { return Put(row); };
    TK_RETURN_IF_ERROR(reader.Visit(rows, put, CheckpointReader::Counters::kVisit).status());
    return part_->Close();
  }

 private:
  absl::Status CopySlices(const CheckpointReader& reader, size_t tensor) {
    const TensorSpec& spec = manifest_.tensors[tensor].spec;
    for (const int64_t id : BlockLayout(spec).SlicesOf(shard_, manifest_.settings.shard_count)) {
      absl::Status written;
      TK_RETURN_IF_ERROR(reader.Lookup(spec.name, {&id, 1}, [&](size_t, BlockBytes bytes) {
        written = Put({tensor, kDensePartition, id, bytes});
      }));
      TK_RETURN_IF_ERROR(written);
    }
    return absl::OkStatus();
  }

  absl::Status Put(const StoredBlock& block) {
    if (part_bytes_ >= kPartBytes) {
      TK_RETURN_IF_ERROR(part_->Close());
      part_ = save_.NewPart();
      part_bytes_ = 0;
    }
    SavedTensor& tensor = manifest_.tensors[block.tensor];
    part_bytes_ += block.bytes.size();
    if (block.is_counter) {
      return part_->Put(block.partition, CountersName(tensor.spec.name), block.id, block.bytes);
    }
    TK_RETURN_IF_ERROR(part_->Put(block.partition, tensor.spec.name, block.id, block.bytes));
    ++tensor.blocks_per_shard[shard_];
    return meter_.Add(block.bytes.size());
  }

  ShardWriter::Save& save_;
  const int32_t shard_;
  Manifest& manifest_;
  ReadMeter& meter_;
  std::unique_ptr<ShardWriter::Part> part_;
  uint64_t part_bytes_ = 0;
};

absl::StatusOr<Manifest> WriteShards(const CheckpointReader& reader, const CheckpointStore& target,
                                     int32_t shard_count, const ReadProgress& progress) {
  ReadMeter meter(progress, BlockBytesOf(reader.manifest()));
  Manifest manifest = reader.manifest();
  manifest.settings.shard_count = shard_count;
  manifest.shards.assign(shard_count, {});
  manifest.incarnation = manifest.job_id = 0;  // The copy is a job of its own.
  for (SavedTensor& tensor : manifest.tensors) tensor.blocks_per_shard.assign(shard_count, 0);
  for (int32_t shard = 0; shard < shard_count; ++shard) {
    ShardWriter writer(target, shard);
    TK_ASSIGN_OR_RETURN(const auto save, writer.Begin(SaveKind::kFull));
    TK_RETURN_IF_ERROR(ShardCopy(*save, shard, manifest, meter).CopyFrom(reader));
    TK_ASSIGN_OR_RETURN(manifest.shards[shard], save->Finish(manifest.version));
  }
  BlockCounts counts;
  for (const SavedTensor& tensor : manifest.tensors) counts.push_back(tensor.blocks());
  TK_RETURN_IF_ERROR(reader.CheckCounts(counts));
  TK_RETURN_IF_ERROR(meter.Finish());
  return manifest;
}

}  // namespace

absl::StatusOr<Manifest> CopyCheckpoint(const CheckpointStore& store, Version version,
                                        const Path& job_dir, std::optional<int32_t> shard_count,
                                        const ReadProgress& progress) {
  if (shard_count) TK_RETURN_IF_ERROR(CheckShardCount(*shard_count));
  TK_ASSIGN_OR_RETURN(const PinnedReader source, PinnedReader::Open(store, version));
  const CheckpointStore target(job_dir, store.fs());
  return CommitToNewJob(target, version, [&] {
    return WriteShards(*source.reader, target,
                       shard_count.value_or(source.manifest().settings.shard_count), progress);
  });
}

absl::StatusOr<Manifest> CopyShards(const CheckpointStore& store, Version version,
                                    const CheckpointStore& target, int32_t shard_count,
                                    const ReadProgress& progress) {
  TK_RETURN_IF_ERROR(CheckShardCount(shard_count));
  TK_ASSIGN_OR_RETURN(const PinnedReader source, PinnedReader::Open(store, version));
  return WriteShards(*source.reader, target, shard_count, progress);
}

absl::StatusOr<Manifest> CommitToNewJob(const CheckpointStore& target, Version version,
                                        absl::FunctionRef<absl::StatusOr<Manifest>()> save) {
  FileSystem& fs = target.fs();
  const Path& job_dir = target.job_dir();
  TK_RETURN_IF_ERROR(CheckVacant(target));
  TK_ASSIGN_OR_RETURN(const std::vector<Path> made, MissingDirectories(fs, job_dir));
  absl::Cleanup remove_directories = [&] {
    for (const Path& path : made) fs.Remove(path).IgnoreError();  // Only if it is empty.
  };
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<FileLock> lock, Lock(target));
  TK_RETURN_IF_ERROR(CheckVacant(target));  // Another copy may have ended before the lock.
  absl::Cleanup remove_entries = [&] {
    // The manifest goes first, so that a crash cannot leave it without its files.
    if (!target.Remove(version).ok()) return;
    for (const char* name : kEntries) RemoveAll(fs, job_dir / name).IgnoreError();
  };

  TK_RETURN_IF_ERROR(target.RemoveUncommitted());
  TK_ASSIGN_OR_RETURN(Manifest manifest, save());
  TK_RETURN_IF_ERROR(RemoveAll(fs, target.WorkDir(0).parent_path()));
  TK_RETURN_IF_ERROR(target.Commit(manifest));
  std::move(remove_entries).Cancel();
  std::move(remove_directories).Cancel();
  return manifest;
}

}  // namespace tensorkeep::checkpoint
