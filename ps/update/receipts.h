#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "checkpoint/log/record.h"
#include "core/push_id.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Which push took each recent identity, so that no other is ever acknowledged as its repeat. It
// keeps a receipt for each slot that a push with a fingerprint took, and for each leased stream's
// last push, also once the stream has ended. Needs its owner's lock.
class Receipts {
 public:
  // At least this many stay, and always those of the last two steps.
  static constexpr size_t kKept = 4096;

  // For a push that has just been taken.
  void Add(const Receipt& receipt);

  // For an identity that has been used: OK if by this push, and ALREADY_EXISTS if by another.
  // FAILED_PRECONDITION if that is no longer known.
  absl::Status CheckRepeat(const Receipt& receipt) const;

  // For a leased stream that has ended: OK if it came this far here, and OUT_OF_RANGE if not.
  // FAILED_PRECONDITION if that is no longer known.
  absl::Status CheckReached(const StreamPosition& position) const;

  // Those of `step` and later, in order.
  std::vector<Receipt> FromStep(Version step) const;

  // No checkpoint holds receipts, so each segment of the log starts with them.
  void Carry(std::vector<checkpoint::LogRecord>& records) const;
  void Restore(const checkpoint::KeptReceipts& kept);

 private:
  using Key = std::pair<uint64_t, int32_t>;  // A step and a slot, or a stream and 0.
  struct Entry {
    Receipt receipt;
    uint64_t serial = 0;  // Rises with each one added.
  };

  static Key KeyOf(const PushId& id);
  void ForgetOldest(const PushId& newest);

  std::map<Key, Entry> entries_;
  uint64_t next_serial_ = 0;
  Version first_step_ = 0;
  bool lacks_streams_ = false;
};

}  // namespace tensorkeep::ps
