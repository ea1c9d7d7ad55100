#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <vector>

#include "checkpoint/store/manifest.h"
#include "core/push_id.h"
#include "ps/update/journal.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Async mode: which streams may push, and how far each has come. A stream is open, then sealed,
// then closed for good. An error changes nothing. Needs the update order.
class StreamTable {
 public:
  static constexpr size_t kMaxOpenStreams = 1 << 16;

  explicit StreamTable(Journal& journal) : journal_(journal) {}

  // Does nothing to a stream that is open.
  absl::Status Open(StreamId id);

  // True if this is the stream's next push; false if it has been applied already.
  absl::StatusOr<bool> IsNext(const StreamPosition& position) const;
  bool HasEnded(StreamId id) const;  // It is sealed or closed.
  void Advance(StreamId id, StreamMark mark) { streams_.at(id).mark = std::move(mark); }

  // The mark stays as it is from now on. An unknown or closed stream's is 0.
  absl::StatusOr<StreamMark> Seal(StreamId id);

  // True if this shard lacks the push at `last`, the furthest that any shard has.
  absl::StatusOr<bool> Close(StreamId id, const StreamMark& last);

  // Sealed streams count as open.
  checkpoint::SavedStreams Save() const;
  // Ascending.
  std::vector<StreamId> Sealed() const;

  // Leases end with the incarnation that gave them, so another takes only the streams of tasks.
  void Restore(const checkpoint::SavedStreams& saved, bool with_leases);

  // True if each of these streams has reached its sequence, or is closed.
  bool HasReached(const std::map<StreamId, int64_t>& sequences) const;

 private:
  struct Stream {
    StreamMark mark;
    bool sealed = false;
  };

  bool IsClosed(StreamId id) const;
  void AddClosed(StreamId id);

  Journal& journal_;
  absl::flat_hash_map<StreamId, Stream> streams_;
  // Runs of closed ids, first to last. Streams close roughly in order, so there are few.
  std::map<StreamId, StreamId> closed_;
};

}  // namespace tensorkeep::ps
