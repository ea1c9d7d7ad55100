#pragma once

#include <atomic>
#include <vector>

#include "checkpoint/blocks/shard_writer.h"
#include "ps/model/live_model.h"
#include "ps/table/freeze_budget.h"
#include "ps/table/local_tensor.h"

namespace tensorkeep::ps {

// What a shard reports of one of its tensors. Needs the update order.
checkpoint::ShardTensor Summarize(const LocalTensor& tensor);

// One version of a shard's tensors, kept while updates go on. Making and destroying it need the
// update order; saving does not.
class FrozenVersion {
 public:
  // `report` has the shard, the version, the streams and the generations. Unless `may_add`, the
  // save is a full one. Copies of overwritten blocks take at most `max_copy_bytes`.
  FrozenVersion(const std::vector<TensorPtr>& tensors, checkpoint::ShardReport report,
                const checkpoint::ShardWriter& writer, bool may_add, FreezeBudget& budget,
                size_t max_copy_bytes);
  FrozenVersion(const FrozenVersion&) = delete;
  FrozenVersion& operator=(const FrozenVersion&) = delete;
  ~FrozenVersion();

  // Call it once. Each piece is copied out under a brief hold of `model`, and then released.
  absl::StatusOr<checkpoint::ShardReport> Save(checkpoint::ShardWriter& writer,
                                               const LiveModel& model,
                                               checkpoint::PartitionRange partitions,
                                               const std::atomic<bool>& cancelled);

 private:
  absl::Status SaveRange(checkpoint::ShardWriter::Save& save, const LiveModel& model,
                         checkpoint::PartitionRange range,
                         const std::atomic<bool>& cancelled) const;
  absl::Status SaveColdRange(checkpoint::ShardWriter::Save& save, checkpoint::PartitionRange range,
                             const std::atomic<bool>& cancelled) const;

  std::vector<TensorPtr> tensors_;  // With their counters, in order of name.
  checkpoint::ShardReport report_;
  checkpoint::SaveKind kind_;
  size_t bytes_ = 0;         // To be written.
  size_t memory_bytes_ = 0;  // At most so many of those are in memory.
  bool has_cold_rows_ = false;
  bool saved_ = false;
};

}  // namespace tensorkeep::ps
