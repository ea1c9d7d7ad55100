#include "checkpoint/store/small_tables.h"

#include <utility>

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

}  // namespace tensorkeep::checkpoint
