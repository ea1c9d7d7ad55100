#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "core/hash.h"
#include "core/initializer.h"
#include "core/placement.h"
#include "optimizer/optimizer.h"
#include "ps/table/freeze_budget.h"
#include "tensorkeep/tensor_spec.h"
#include "tensorkeep/version.h"

namespace tensorkeep::ps {

// One piece of a frozen tensor, copied out for saving: a partition of a table, or a dense slice.
struct FrozenBlocks {
  struct Entry {
    int64_t id;
    size_t offset;  // Into `values`.
    size_t size;    // In floats. 0: the row has been deleted.
  };

  std::vector<Entry> entries;  // In no order. An id may be deleted, even repeatedly, and present.
  std::vector<float> values;   // May be longer than the entries need.
};

// A stamp names the contents of a dense slice, so that a client need not pull them twice. This one
// goes with old weights, and matches nothing.
inline constexpr uint64_t kNoStamp = 1;

// Distinct ids of blocks that one shard holds, with each block's values in turn.
struct BlockBatch {
  std::vector<int64_t> ids;
  base::Bytes values;
};

// Decodes the ids that a client sent, and refuses any that `shard` does not hold.
absl::StatusOr<std::vector<int64_t>> CheckIds(const TensorSpec& spec, const BlockLayout& layout,
                                              const base::Bytes& ids, int32_t shard,
                                              int32_t shard_count);

// One shard's part of a tensor: a table's rows, or a dense tensor's slices. Arguments have been
// checked against the layout, so nothing fails. The spec and the layout are constant; the rest
// is guarded by the LiveModel's readers' lock, under which const methods may run in parallel.
class LocalTensor {
 public:
  LocalTensor(const LocalTensor&) = delete;
  LocalTensor& operator=(const LocalTensor&) = delete;
  virtual ~LocalTensor() = default;

  const TensorSpec& spec() const { return spec_; }
  const BlockLayout& layout() const { return layout_; }
  int64_t step_count() const { return step_count_; }

  // Set before the tensor is in use.
  Generation generation() const { return generation_; }
  void set_generation(Generation generation) { generation_ = generation; }

  // A call may still hold a table that has left the catalog. The flag needs no lock.
  bool dropped() const { return dropped_; }
  void set_dropped() { dropped_ = true; }

  // The hidden table of a table's admission counters, if it has any. It is saved beside the table.
  virtual LocalTensor* counters() { return nullptr; }

  virtual size_t block_count() const = 0;
  virtual size_t blocks_in_memory() const { return block_count(); }

  // Copies out the weights of each block in turn. Ids may repeat.
  virtual void Read(std::span<const int64_t> ids, std::span<float> out) const = 0;

  // The sum of BlockDigest over all blocks.
  virtual uint64_t Digest() const = 0;

  // One optimizer step, which counts even with no ids. Unless `before` is empty, it gets what Read
  // would have given for those ids, at a fraction of the cost. `before` must be empty if the table
  // has admission counters.
  void Step(const BlockBatch& gradients, double learning_rate, std::span<float> before = {}) {
    Apply({.count = ++step_count_, .learning_rate = learning_rate}, gradients, before);
  }

  virtual void Assign(const BlockBatch& weights) = 0;

  // The floats of a block of full width: its weights, then its optimizer state, and in a table that
  // evicts, the version that last pushed it.
  size_t block_floats() const { return BlockFloats(layout_.width()); }

  // The memory that a block of full width takes here, where its weights may have 16 bits.
  size_t block_memory() const {
    const size_t width = layout_.width();
    return (optimizer::WeightFloats(spec_.storage, width) + block_floats() - width) * sizeof(float);
  }

  // How many blocks have changed since the last saved freeze. Empty if that is not known.
  virtual std::optional<size_t> CountChanges() const = 0;

  // Keeps the present contents for a save, while writes go on: all blocks if `full`, or else the
  // changed ones. Copies no block.
  virtual void Freeze(bool full, FreezeBudget& budget) = 0;

  // Gives a frozen partition of a table, or a slice of a dense tensor, once. May run in parallel
  // with reads, and with itself on other pieces.
  virtual void TakeFrozen(int64_t piece, FrozenBlocks& out) = 0;

  // Ends a freeze. Unless `saved`, the frozen changes count as changes again.
  virtual void Thaw(bool saved) = 0;

  // Fills a tensor that is not in use yet. `blocks` has each id's whole block in turn; a table must
  // not have the ids. May run in parallel with itself.
  virtual void Load(std::span<const int64_t> ids, std::span<const float> blocks) = 0;
  // Appends the whole block of each id to `blocks`, in turn. Each must exist.
  virtual void ReadBlocks(std::span<const int64_t> ids, std::vector<float>& blocks) const = 0;

  // As Load, but alone, and for distinct ids that may have a block already. The tensor must never
  // have been frozen.
  virtual void Overwrite(std::span<const int64_t> ids, std::span<const float> blocks) = 0;

  // The floats that Load takes for these ids.
  size_t TotalBlockFloats(std::span<const int64_t> ids) const {
    if (spec_.is_table()) return ids.size() * block_floats();
    size_t floats = 0;
    for (const int64_t id : ids) floats += BlockFloats(layout_.WidthOf(id));
    return floats;
  }

  void set_step_count(int64_t count) { step_count_ = count; }

  // The one part of the spec that may change, within LiveModel::ChangeInPlace.
  void set_learning_rate(double rate) { spec_.optimizer.learning_rate = rate; }

 protected:
  LocalTensor(TensorSpec spec, uint64_t seed)
      : spec_(std::move(spec)),
        layout_(spec_),
        initializer_(spec_, seed),
        optimizer_(spec_.is_table()
                       ? optimizer::Optimizer::ForTable(spec_.optimizer)
                       : optimizer::Optimizer::ForDense(spec_.optimizer, layout_.row_length())),
        name_hash_(HashText(spec_.name)) {}

  virtual void Apply(optimizer::Optimizer::Step step, const BlockBatch& gradients,
                     std::span<float> before) = 0;

  const Initializer& initializer() const { return initializer_; }
  const optimizer::Optimizer& optimizer() const { return optimizer_; }

  // Gives a block its first weights and optimizer state.
  void Initialize(int64_t id, float* block) const {
    initializer_.Fill(id, {block, layout_.WidthOf(id)});
    optimizer_.InitializeState(block, layout_.WidthOf(id));
  }

  size_t BlockFloats(size_t width) const {
    const size_t last_push = spec_.retention.evicts() ? sizeof(Version) / sizeof(float) : 0;
    return width + optimizer_.StateFloats(width) + last_push;
  }

  uint64_t DigestOf(int64_t id, const float* block) const {
    return BlockDigest(name_hash_, id, std::as_bytes(std::span(block, layout_.WidthOf(id))));
  }

 private:
  TensorSpec spec_;
  const BlockLayout layout_;
  const Initializer initializer_;
  const optimizer::Optimizer optimizer_;
  const uint64_t name_hash_;
  int64_t step_count_ = 0;
  Generation generation_ = 0;
  std::atomic<bool> dropped_ = false;
};

using TensorPtr = std::shared_ptr<LocalTensor>;

}  // namespace tensorkeep::ps
