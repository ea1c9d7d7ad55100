#include "ps/cache/frozen_cold_rows.h"

#include <absl/cleanup/cleanup.h>

#include <utility>
#include <vector>

namespace tensorkeep::ps {

FrozenColdRows::FrozenColdRows(spill::Disk& disk, std::shared_ptr<const StoredRows> stored,
                               RowFormat format, PartitionSet used, std::optional<Saved> since)
    : disk_(disk),
      stored_(std::move(stored)),
      format_(format),
      used_(used),
      since_(std::move(since)) {
  disk.Write(0, [rows = stored_, state = state_] {
    state->snapshot = rows->TakeSnapshot();
    state->is_set = true;
    return absl::OkStatus();
  });
}

const FrozenColdRows::State& FrozenColdRows::Await() const {
  if (!state_->is_set) disk_.AwaitWrites();
  return *state_;
}

absl::Status FrozenColdRows::Visit(
    int32_t partition,
    absl::FunctionRef<absl::Status(int64_t, std::span<const float>)> take) const {
  const StoredRows::Snapshot& snapshot = Await().snapshot;
  const absl::Cleanup release = [&] { snapshot.rows.Release(partition); };
  if (!used_[partition]) return absl::OkStatus();
  std::vector<float> block(format_.block_floats());
  absl::Status taken;
  const auto visit = [&](int64_t id, const float* row) {
    if (since_ && RowNote::After(row, format_).freeze <= since_->freeze) return true;
    format_.GetBlock(row, block.data());
    taken = take(id, block);
    return taken.ok();
  };
  disk_.Check(stored_->Scan(spill::Key::StartOf(partition), &snapshot,
                            since_ ? &since_->mark : nullptr, visit));
  return taken;
}

}  // namespace tensorkeep::ps
