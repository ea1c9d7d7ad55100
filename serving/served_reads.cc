#include "serving/served_reads.h"

#include <algorithm>

#include "base/text.h"

namespace tensorkeep::serving {
namespace {

absl::StatusOr<ps::ReadBlocks> ReadResident(const Snapshot& snapshot, size_t tensor,
                                            const std::vector<int64_t>& ids,
                                            std::span<const uint64_t> stamps) {
  if (snapshot.tensors[tensor].table) return ps::ReadBlocks{.values = snapshot.Read(tensor, ids)};
  ps::ReadBlocks result;
  std::vector<int64_t> changed;
  for (size_t i = 0; i < ids.size(); ++i) {
    const uint64_t stamp = snapshot.tensors[tensor].slices[ids[i]]->stamp;
    if (!stamps.empty() && stamps[i] == stamp) continue;
    changed.push_back(ids[i]);
    result.stamps.push_back(stamp);
  }
  result.values = snapshot.Read(tensor, changed);
  result.ids = base::Bytes::Own(std::move(changed));
  return result;
}

}  // namespace

absl::StatusOr<CheckpointId> ServedReads::Choose(ReadAt at, const base::Deadline& deadline) {
  if (!bookmark_ || at.kind != at_.kind || at.version != at_.version) {
    TK_ASSIGN_OR_RETURN(bookmark_, model_.Choose(at, deadline));
    at_ = at;
  }
  return bookmark_->id;
}

void ServedReads::Resume(ReadAt at, CheckpointId id) {
  at_ = at;
  bookmark_ = model_.Recall(id);
}

absl::StatusOr<OpenedVersion> ServedReads::Open(ReadAt at, const base::Deadline& deadline) {
  TK_RETURN_IF_ERROR(Choose(at, deadline).status());
  return model_.Open(*bookmark_, deadline);
}

absl::StatusOr<ps::PullResult> ServedReads::Pull(std::span<const ps::ReadBlocks> wanted, ReadAt at,
                                                 const base::Deadline& deadline) {
  TK_ASSIGN_OR_RETURN(const OpenedVersion version, Open(at, deadline));
  const auto read = [&](size_t tensor, const std::vector<int64_t>& ids,
                        std::span<const uint64_t> stamps) {
    if (version.snapshot->tensors[tensor].table) model_.CountPull(ids.size());
    return ReadResident(*version.snapshot, tensor, ids, stamps);
  };
  if (version.saved) return version.saved->Pull(wanted);
  return ps::PullSaved(version.manifest(), wanted, id(), shard_count(), read);
}

absl::StatusOr<ps::ScanPage> ServedReads::Scan(const std::string& table, ps::ScanCursor cursor,
                                               size_t max_rows, ReadAt at,
                                               const base::Deadline& deadline) {
  TK_ASSIGN_OR_RETURN(const OpenedVersion version, Open(at, deadline));
  TK_ASSIGN_OR_RETURN(const size_t index, version.manifest().FindTensor(table));
  const TensorSpec& spec = version.manifest().tensors[index].spec;
  if (!spec.is_table() || cursor.partition < 0 || cursor.partition >= kPartitionCount) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(table), " has no partition ", cursor.partition));
  }
  const size_t limit = std::max<size_t>(1, max_rows);
  if (version.saved) return version.saved->Scan(spec, cursor, limit);
  return version.snapshot->Scan(index, cursor, limit);
}

absl::StatusOr<ps::ShardDescription> ServedReads::Describe(const std::string& tensor,
                                                           ps::Detail detail, ReadAt at,
                                                           const base::Deadline& deadline) {
  TK_ASSIGN_OR_RETURN(const OpenedVersion version, Open(at, deadline));
  if (version.saved && detail == ps::Detail::kDigests)
    return version.saved->Describe(tensor, detail);
  const checkpoint::Manifest& manifest = version.manifest();
  size_t begin = 0;
  size_t end = manifest.tensors.size();
  if (!tensor.empty()) {
    TK_ASSIGN_OR_RETURN(begin, manifest.FindTensor(tensor));
    end = begin + 1;
  }
  ps::ShardDescription description{.version = manifest.version, .served = true};
  for (size_t i = begin; i < end; ++i) {
    const checkpoint::SavedTensor& saved = manifest.tensors[i];
    description.tensors.push_back(
        {saved.spec, static_cast<size_t>(saved.blocks()), saved.step_count});
    if (detail == ps::Detail::kDigests)
      description.tensors.back().digest = version.snapshot->Digest(i);
  }
  return description;
}

}  // namespace tensorkeep::serving
