#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "ps/cache/stored_rows.h"
#include "ps/table/row_index.h"

namespace tensorkeep::ps {

// What a table had on disk when it was frozen. A row that was also in memory may be out of date.
// Thread-safe, and it needs no lock of the table's.
class FrozenColdRows {
 public:
  // What the last save had.
  struct Saved {
    uint32_t freeze = 0;
    spill::RowFile::Mark mark;
  };

  // It has the writes that have been queued so far, and waits for none. With a last save, it has
  // only the rows that have changed since.
  FrozenColdRows(spill::Disk& disk, std::shared_ptr<const StoredRows> stored, RowFormat format,
                 PartitionSet used, std::optional<Saved> since);

  // Gives a partition's blocks by ascending id, until `take` fails. Once for each, as their space
  // on disk is then given up.
  absl::Status Visit(int32_t partition,
                     absl::FunctionRef<absl::Status(int64_t, std::span<const float>)> take) const;

  const spill::RowFile::Mark& mark() const { return Await().snapshot.rows.mark(); }

 private:
  struct State {
    StoredRows::Snapshot snapshot;
    std::atomic<bool> is_set = false;
  };

  const State& Await() const;

  spill::Disk& disk_;
  const std::shared_ptr<const StoredRows> stored_;
  const RowFormat format_;
  const PartitionSet used_;
  const std::optional<Saved> since_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace tensorkeep::ps
