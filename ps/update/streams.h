#pragma once

#include <vector>

#include "ps/model/live_model.h"
#include "ps/update/order.h"

namespace tensorkeep::ps {

struct ShardProgress {
  Version version = 0;
  checkpoint::SavedStreams streams;
  std::vector<StreamId> sealed;  // Of the open streams, ascending.
};

// Opens and closes a shard's async streams, for the master. To close a stream it seals it on every
// shard, and then gives all of them the highest mark. Thread-safe.
class Streams {
 public:
  Streams(LiveModel& model, UpdateOrder& order) : model_(model), order_(order) {}

  absl::Status Open(StreamId stream);
  absl::StatusOr<StreamMark> Seal(StreamId stream);
  // If this shard lacks the push at `last`, it counts that push as empty.
  absl::Status Close(StreamId stream, const StreamMark& last);

  ShardProgress Progress() const;

 private:
  LiveModel& model_;
  UpdateOrder& order_;
};

}  // namespace tensorkeep::ps
