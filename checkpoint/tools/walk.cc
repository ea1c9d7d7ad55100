#include "checkpoint/tools/walk.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "checkpoint/blocks/reader.h"

namespace tensorkeep::checkpoint {
namespace {

// Enough that the seeks cost about as much as the reading.
constexpr uint64_t kHeldBytes = 4 << 20;

uint64_t RowBytes(const SavedTensor& table) {
  return table.BlockSize(BlockLayout(table.spec).width());
}

// Beyond kHeldBytes, only a lower bound.
uint64_t BytesToHold(const SavedTensor& tensor) {
  if (!tensor.spec.is_table()) return 0;
  const auto rows = static_cast<uint64_t>(tensor.blocks());
  return rows > kHeldBytes ? rows : rows * (RowBytes(tensor) + sizeof(SmallTables::Row));
}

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

// What is left of a small table's rows. Empty if the version lacks the table.
class SideRows {
 public:
  absl::Status Start(const TensorView& view) {
    if (!view) return absl::OkStatus();
    weight_bytes_ = BlockLayout(view.tensor->spec).width() * sizeof(float);
    TK_ASSIGN_OR_RETURN(rows_, view.small_tables->RowsOf(*view.tensor));
    return absl::OkStatus();
  }

  // The next row's partition and id. At the end, a partition after the last.
  std::pair<int32_t, int64_t> place() const {
    if (rows_.empty()) return {kPartitionCount, 0};
    return {PartitionOfRow(rows_[0].id), rows_[0].id};
  }

  void Take(BlockBytes& bytes, BlockBytes& weights) {
    bytes = rows_[0].bytes;
    weights = bytes.first(weight_bytes_);
    rows_ = rows_.subspan(1);
  }

 private:
  std::span<const SmallTables::Row> rows_;
  size_t weight_bytes_ = 0;
};

}  // namespace

bool SmallTables::IsSmall(const SavedTensor& tensor) {
  return tensor.spec.is_table() && BytesToHold(tensor) <= kHeldBytes;
}

absl::StatusOr<std::span<const SmallTables::Row>> SmallTables::RowsOf(const SavedTensor& table) {
  const auto index = static_cast<size_t>(&table - reader_.manifest().tensors.data());
  if (index < first_ || index >= first_ + held_.size()) TK_RETURN_IF_ERROR(ReadFrom(index));
  return std::span<const Row>(held_[index - first_].rows);
}

absl::Status SmallTables::ReadFrom(size_t first) {
  const std::vector<SavedTensor>& tensors = reader_.manifest().tensors;
  held_.clear();
  std::vector<Table> tables;
  uint64_t total = 0;
  for (const SavedTensor& tensor : std::span(tensors).subspan(first)) {
    total += BytesToHold(tensor);
    if (total > kHeldBytes) break;
    Table& table = tables.emplace_back();
    if (!tensor.spec.is_table()) continue;
    table.rows.reserve(tensor.blocks());
    table.bytes.reserve(tensor.blocks() * RowBytes(tensor));
  }
  const auto hold = [&](const StoredBlock& block) {
    Table& table = tables[block.tensor - first];
    // Within what was reserved no earlier row moves. The reader reports a row too many.
    if (std::ssize(table.rows) == tensors[block.tensor].blocks()) return absl::OkStatus();
    table.bytes.insert(table.bytes.end(), block.bytes.begin(), block.bytes.end());
    table.rows.push_back({block.id, BlockBytes(table.bytes).last(block.bytes.size())});
    return absl::OkStatus();
  };
  TK_RETURN_IF_ERROR(reader_.VisitTables(first, tables.size(), hold));
  first_ = first;
  held_ = std::move(tables);
  return absl::OkStatus();
}

absl::StatusOr<PinnedReader> PinnedReader::Open(const CheckpointStore& store, Version version) {
  PinnedReader pinned;
  TK_ASSIGN_OR_RETURN(pinned.pin, store.Pin(version));
  TK_ASSIGN_OR_RETURN(pinned.reader, CheckpointReader::Open(store, version));
  pinned.small_tables = std::make_unique<SmallTables>(*pinned.reader);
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

TensorView TensorView::Of(const PinnedReader* version, const std::string& name) {
  if (version == nullptr) return {};
  const std::optional<size_t> index = version->manifest().IndexOf(name);
  if (!index) return {};
  return {version->reader.get(), version->small_tables.get(), &version->manifest().tensors[*index]};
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

bool PairWalk::is_small() const {
  const auto small = [](const TensorView& view) {
    return !view || SmallTables::IsSmall(*view.tensor);
  };
  return small(before_.view) && small(after_.view);
}

absl::Status PairWalk::VisitRows(absl::FunctionRef<void(const BlockPair&)> visit) {
  if (is_small()) return VisitSmall(visit);
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    TK_RETURN_IF_ERROR(Visit(partition, kFirstId, [&](const BlockPair& pair) {
      visit(pair);
      return true;
    }));
  }
  return CheckCounts();
}

absl::Status PairWalk::VisitSmall(absl::FunctionRef<void(const BlockPair&)> visit) {
  SideRows before;
  SideRows after;
  TK_RETURN_IF_ERROR(before.Start(before_.view));
  TK_RETURN_IF_ERROR(after.Start(after_.view));
  while (true) {
    const std::pair<int32_t, int64_t> place = std::min(before.place(), after.place());
    if (place.first == kPartitionCount) return absl::OkStatus();
    BlockPair pair{.id = place.second};
    if (before.place() == place) before.Take(pair.before, pair.weights_before);
    if (after.place() == place) after.Take(pair.after, pair.weights_after);
    visit(pair);
    TK_RETURN_IF_ERROR(meter_.Add(pair.before.size() + pair.after.size()));
  }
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

}  // namespace tensorkeep::checkpoint
