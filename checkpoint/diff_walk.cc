#include "checkpoint/diff_walk.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "checkpoint/cursor.h"
#include "checkpoint/database.h"
#include "checkpoint/key.h"

namespace tensorkeep {
namespace {

constexpr size_t kCursorBytes = 256 << 10;

// A cursor that is at its end from the start if the version lacks the tensor.
class SideCursor {
 public:
  absl::Status Start(const TensorView& view, int32_t partition, int64_t first_id) {
    if (!view) return absl::OkStatus();
    layout_.emplace(view.tensor->spec);
    return cursor_.emplace(*view.reader, view.tensor->spec.name, partition, kCursorBytes)
        .Seek(first_id);
  }

  bool valid() const { return cursor_ && cursor_->valid(); }
  int64_t id() const { return cursor_->id(); }
  BlockBytes bytes() const { return cursor_->bytes(); }
  BlockBytes weights() const { return WeightsOf(*layout_, id(), bytes()); }
  absl::Status Next() { return cursor_->Next(); }

 private:
  std::optional<BlockLayout> layout_;
  std::optional<BlockCursor> cursor_;
};

// The lower of the two cursors' blocks, or both. At least one is valid.
BlockPair Lowest(const SideCursor& before, const SideCursor& after) {
  BlockPair pair;
  pair.id =
      !after.valid() || (before.valid() && before.id() < after.id()) ? before.id() : after.id();
  if (before.valid() && before.id() == pair.id) {
    pair.before = before.bytes();
    pair.weights_before = before.weights();
  }
  if (after.valid() && after.id() == pair.id) {
    pair.after = after.bytes();
    pair.weights_after = after.weights();
  }
  return pair;
}

// RocksDB numbers a database's files in the order in which it gets them.
std::pair<size_t, std::string_view> AgeOrder(const SavedFile& file) {
  return {file.name.size(), file.name};
}

std::vector<SavedFile> SstFilesByAge(const ShardFiles& shard) {
  std::vector<SavedFile> files = shard.files;
  std::erase_if(files, [](const SavedFile& file) { return !IsSst(file.name); });
  std::ranges::sort(files, {}, AgeOrder);
  return files;
}

// Visits each key once, in order, as the last file that has it does.
absl::Status VisitMerged(std::span<const std::unique_ptr<SstCursor>> files,
                         absl::FunctionRef<absl::Status(std::string_view, BlockBytes)> visit) {
  const auto comes_later = [&](size_t a, size_t b) {
    const int order = files[a]->key().compare(files[b]->key());
    return order != 0 ? order > 0 : a < b;
  };
  std::vector<size_t> heap;
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i]->valid()) heap.push_back(i);
  }
  std::ranges::make_heap(heap, comes_later);
  for (std::string last; !heap.empty();) {
    std::ranges::pop_heap(heap, comes_later);
    SstCursor& file = *files[heap.back()];
    if (file.key() != last) {
      last = file.key();
      TK_RETURN_IF_ERROR(visit(last, file.bytes()));
    }
    TK_RETURN_IF_ERROR(file.Next());
    if (file.valid()) {
      std::ranges::push_heap(heap, comes_later);
    } else {
      heap.pop_back();
    }
  }
  return absl::OkStatus();
}

bool FitsAsChange(const SavedTensor& tensor, const BlockLayout& layout, const StoredBlock& block) {
  if (tensor.spec.is_table()) {
    return block.partition == PartitionOfRow(block.id) &&
           (block.bytes.empty() || block.bytes.size() == tensor.BlockSize(layout.width()));
  }
  return block.partition == kDensePartition && block.id >= 0 && block.id < layout.slice_count() &&
         block.bytes.size() == tensor.BlockSize(layout.WidthOf(block.id));
}

}  // namespace

absl::StatusOr<PinnedReader> PinnedReader::Open(const CheckpointStore& store, Version version) {
  PinnedReader pinned;
  TK_ASSIGN_OR_RETURN(pinned.pin, store.Pin(version));
  TK_ASSIGN_OR_RETURN(pinned.reader, CheckpointReader::Open(store, version));
  return pinned;
}

uint64_t BlockBytesOf(const SavedTensor& tensor) {
  const BlockLayout layout(tensor.spec);
  const int64_t blocks = tensor.blocks();
  if (blocks == 0) return 0;
  return ((blocks - 1) * tensor.BlockSize(layout.width())) +
         tensor.BlockSize(layout.WidthOf(blocks - 1));
}

uint64_t BlockBytesOf(const Manifest& manifest) {
  uint64_t bytes = 0;
  for (const SavedTensor& tensor : manifest.tensors) bytes += BlockBytesOf(tensor);
  return bytes;
}

bool SameBytes(BlockBytes a, BlockBytes b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

bool SameLayout(const TensorSpec& a, const TensorSpec& b) {
  return a.kind == b.kind && a.shape == b.shape && BlockLayout(a).width() == BlockLayout(b).width();
}

TensorView TensorView::Of(const CheckpointReader* reader, const std::string& name) {
  if (reader == nullptr) return {};
  const absl::StatusOr<size_t> index = reader->manifest().FindTensor(name);
  return index.ok() ? TensorView{reader, &reader->manifest().tensors[*index]} : TensorView{};
}

absl::Status PairWalk::Visit(int32_t partition, int64_t first_id,
                             absl::FunctionRef<bool(const BlockPair&)> visit) {
  SideCursor before;
  SideCursor after;
  TK_RETURN_IF_ERROR(before.Start(before_.view, partition, first_id));
  TK_RETURN_IF_ERROR(after.Start(after_.view, partition, first_id));
  for (bool more = true; more && (before.valid() || after.valid());) {
    const BlockPair pair = Lowest(before, after);
    more = visit(pair);
    TK_RETURN_IF_ERROR(meter_.Add(pair.before.size() + pair.after.size()));
    if (!pair.before.empty()) {
      ++before_.blocks;
      TK_RETURN_IF_ERROR(before.Next());
    }
    if (!pair.after.empty()) {
      ++after_.blocks;
      TK_RETURN_IF_ERROR(after.Next());
    }
  }
  return absl::OkStatus();
}

absl::Status PairWalk::CheckCounts() const {
  for (const auto& [view, blocks] : {before_, after_}) {
    if (!view || view.tensor->blocks() == blocks) continue;
    BlockCounts counts;
    for (const SavedTensor& tensor : view.reader->manifest().tensors) {
      counts.push_back(&tensor == view.tensor ? blocks : tensor.blocks());
    }
    return view.reader->CheckCounts(counts);
  }
  return absl::OkStatus();
}

std::optional<std::vector<std::string>> AddedFiles(const ShardFiles& before,
                                                   const ShardFiles& after) {
  // A file's checksum covers its unique id, so only one database's states have files in common.
  const std::vector<SavedFile> earlier = SstFilesByAge(before);
  std::vector<std::string> added;
  size_t kept = 0;
  for (const SavedFile& file : SstFilesByAge(after)) {
    if (std::ranges::find(earlier, file) != earlier.end()) {
      ++kept;
    } else if (earlier.empty() || AgeOrder(file) <= AgeOrder(earlier.back())) {
      return std::nullopt;
    } else {
      added.push_back(file.name);
    }
  }
  // Only a merge takes files away, and it adds one. Otherwise `after` is the older state.
  if (kept == 0 || (kept < earlier.size() && added.empty())) return std::nullopt;
  return added;
}

absl::Status VisitAddedFiles(const CheckpointStore& store, const Manifest& manifest, int32_t shard,
                             std::span<const std::string> files, CheckpointReader::Visitor visit) {
  const std::filesystem::path folder = store.ShardDir(manifest.version, shard);
  std::vector<std::unique_ptr<SstCursor>> cursors;
  for (const std::string& name : files) {
    TK_ASSIGN_OR_RETURN(cursors.emplace_back(), SstCursor::Open(store.fs(), folder / name));
  }
  const auto misfit = [&] {
    return absl::DataLossError(folder.string() + " is corrupt: a block does not fit its manifest");
  };
  std::string name;  // Of the run of keys in hand.
  size_t index = 0;
  std::optional<BlockLayout> layout;  // Empty if the manifest does not list that name.
  return VisitMerged(cursors, [&](std::string_view encoded, BlockBytes bytes) {
    const std::optional<BlockKey> key = BlockKey::Decode(encoded);
    if (!key) return misfit();
    if (key->tensor != name) {
      name = key->tensor;
      const absl::StatusOr<size_t> listed = manifest.FindTensor(name);
      index = listed.value_or(0);
      layout.reset();
      if (listed.ok()) layout.emplace(manifest.tensors[index].spec);
    }
    if (!layout) return absl::OkStatus();
    const StoredBlock block{index, key->partition, key->id, bytes};
    const bool fits = FitsAsChange(manifest.tensors[index], *layout, block) &&
                      layout->ShardOf(block.id, manifest.settings.shard_count) == shard;
    return fits ? visit(block) : misfit();
  });
}

}  // namespace tensorkeep
