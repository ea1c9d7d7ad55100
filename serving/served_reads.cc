#include "serving/served_reads.h"

#include <algorithm>

#include "core/bags.h"
#include "core/digest.h"
#include "core/floats.h"
#include "core/text.h"
#include "ps/catalog.h"

namespace tensorkeep {
namespace {

// Of slices that are read from disk, and so sent every time.
constexpr uint64_t kUnknownStamp = 1;
constexpr size_t kDigestPageFloats = 1 << 20;

// One tensor of an opened version, wherever that is.
class OpenedTensor {
 public:
  static absl::StatusOr<OpenedTensor> Find(const OpenedVersion& version, const std::string& name) {
    TK_ASSIGN_OR_RETURN(const size_t index, version.manifest().FindTensor(name));
    return OpenedTensor(version, index);
  }

  OpenedTensor(const OpenedVersion& version, size_t index)
      : version_(version), index_(index), layout_(spec()) {}

  const TensorSpec& spec() const { return version_.manifest().tensors[index_].spec; }
  const BlockLayout& layout() const { return layout_; }

  absl::StatusOr<std::vector<int64_t>> CheckIds(const Bytes& bytes) const {
    if (bytes.size() % sizeof(int64_t) != 0) {
      return absl::InvalidArgumentError(absl::StrCat("the ids for ", Quote(spec().name), " take ",
                                                     bytes.size(), " bytes, not a multiple of 8"));
    }
    std::vector<int64_t> ids = bytes.ToVector<int64_t>();
    if (spec().is_table()) return ids;
    for (const int64_t id : ids) {
      if (id >= 0 && id < layout_.slice_count()) continue;
      return absl::InvalidArgumentError(absl::StrCat(Quote(spec().name), " has slices 0 to ",
                                                     layout_.slice_count() - 1, ", not ", id));
    }
    return ids;
  }

  absl::StatusOr<ReadBlocks> Pull(const ReadBlocks& wanted, std::vector<int64_t> ids) const {
    ReadBlocks result{.tensor = wanted.tensor, .precision = wanted.precision};
    if (!spec().is_table()) {
      ids = ChangedSlices(ids, wanted.stamps);
      for (const int64_t id : ids) result.stamps.push_back(StampOf(id));
      result.ids = Bytes::Own(ids);
    }
    TK_ASSIGN_OR_RETURN(Bytes values, Read(ids));
    if (!wanted.bag_sizes.empty()) {
      FloatBuffer sums(wanted.bag_sizes.size() * layout_.width());
      SumBags(values, layout_.width(), wanted.bag_sizes, sums.span());
      values = std::move(sums).Share();
    }
    result.values = ToPrecision(std::move(values), wanted.precision);
    return result;
  }

  absl::StatusOr<ScanPage> Scan(ScanCursor cursor, size_t limit) const {
    if (version_.saved) return version_.saved->Scan(spec(), cursor, limit);
    return version_.snapshot->Scan(index_, cursor, limit);
  }

  absl::StatusOr<uint64_t> Digest() const {
    const uint64_t name_hash = HashText(spec().name);
    uint64_t digest = 0;
    const auto add = [&](std::span<const int64_t> ids, const Bytes& values) {
      BytesReader reader(values);
      std::vector<std::byte> scratch;
      for (const int64_t id : ids) {
        const size_t size = layout_.WidthOf(id) * sizeof(float);
        digest += BlockDigest(name_hash, id, {reader.View(size, scratch), size});
      }
    };
    for (int64_t slice = 0; slice < layout_.slice_count(); ++slice) {
      TK_ASSIGN_OR_RETURN(const Bytes values, Read({&slice, 1}));
      add({&slice, 1}, values);
    }
    if (!spec().is_table()) return digest;
    for (ScanCursor cursor;;) {
      TK_ASSIGN_OR_RETURN(const ScanPage page, Scan(cursor, kDigestPageFloats / layout_.width()));
      add(page.rows.ids.ToVector<int64_t>(), page.rows.values);
      if (!page.next) return digest;
      cursor = *page.next;
    }
  }

 private:
  absl::StatusOr<Bytes> Read(std::span<const int64_t> ids) const {
    if (version_.saved) return version_.saved->Read(spec(), ids);
    return version_.snapshot->Read(index_, ids);
  }

  uint64_t StampOf(int64_t slice) const {
    return version_.saved ? kUnknownStamp : version_.snapshot->tensors[index_].slices[slice]->stamp;
  }

  std::vector<int64_t> ChangedSlices(std::span<const int64_t> ids,
                                     std::span<const uint64_t> stamps) const {
    std::vector<int64_t> changed;
    for (size_t i = 0; i < ids.size(); ++i) {
      const bool held =
          !stamps.empty() && stamps[i] != kUnknownStamp && stamps[i] == StampOf(ids[i]);
      if (!held) changed.push_back(ids[i]);
    }
    return changed;
  }

  const OpenedVersion& version_;
  const size_t index_;
  const BlockLayout layout_;
};

}  // namespace

absl::StatusOr<CheckpointId> ServedReads::Choose(ReadAt at, const Deadline& deadline) {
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

absl::StatusOr<OpenedVersion> ServedReads::Open(ReadAt at, const Deadline& deadline) {
  TK_RETURN_IF_ERROR(Choose(at, deadline).status());
  return model_.Open(*bookmark_, deadline);
}

absl::StatusOr<PullResult> ServedReads::Pull(std::span<const ReadBlocks> wanted, ReadAt at,
                                             const Deadline& deadline) {
  TK_ASSIGN_OR_RETURN(const OpenedVersion version, Open(at, deadline));
  PullResult result{.version = version.manifest().version};
  size_t bytes = 0;
  for (const ReadBlocks& blocks : wanted) {
    TK_ASSIGN_OR_RETURN(const OpenedTensor tensor, OpenedTensor::Find(version, blocks.tensor));
    if (blocks.IsBefore(GenerationIn(version.manifest().generations, blocks.tensor))) {
      return Catalog::DroppedError(blocks.tensor);
    }
    TK_ASSIGN_OR_RETURN(std::vector<int64_t> ids, tensor.CheckIds(blocks.ids));
    TK_ASSIGN_OR_RETURN(const size_t own_bytes,
                        CheckRead(tensor.spec(), tensor.layout(), blocks, ids, bytes));
    bytes += own_bytes;
    if (tensor.spec().is_table()) model_.CountPull(ids.size());
    TK_ASSIGN_OR_RETURN(result.blocks.emplace_back(), tensor.Pull(blocks, std::move(ids)));
  }
  return result;
}

absl::StatusOr<ScanPage> ServedReads::Scan(const std::string& table, ScanCursor cursor,
                                           size_t max_rows, ReadAt at, const Deadline& deadline) {
  TK_ASSIGN_OR_RETURN(const OpenedVersion version, Open(at, deadline));
  TK_ASSIGN_OR_RETURN(const OpenedTensor tensor, OpenedTensor::Find(version, table));
  if (!tensor.spec().is_table() || cursor.partition < 0 || cursor.partition >= kPartitionCount) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(table), " has no partition ", cursor.partition));
  }
  return tensor.Scan(cursor, std::max<size_t>(1, max_rows));
}

absl::StatusOr<ShardDescription> ServedReads::Describe(const std::string& tensor, Detail detail,
                                                       ReadAt at, const Deadline& deadline) {
  TK_ASSIGN_OR_RETURN(const OpenedVersion version, Open(at, deadline));
  const Manifest& manifest = version.manifest();
  size_t begin = 0;
  size_t end = manifest.tensors.size();
  if (!tensor.empty()) {
    TK_ASSIGN_OR_RETURN(begin, manifest.FindTensor(tensor));
    end = begin + 1;
  }
  ShardDescription description{.version = manifest.version};
  for (size_t i = begin; i < end; ++i) {
    const SavedTensor& saved = manifest.tensors[i];
    description.tensors.push_back(
        {saved.spec, static_cast<size_t>(saved.blocks()), saved.step_count});
    if (detail != Detail::kDigests) continue;
    TK_ASSIGN_OR_RETURN(description.tensors.back().digest, OpenedTensor(version, i).Digest());
  }
  return description;
}

}  // namespace tensorkeep
