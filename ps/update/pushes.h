#pragma once

#include <vector>

#include "core/operation.h"
#include "ps/memory/memory_budget.h"
#include "ps/model/live_model.h"
#include "ps/update/order.h"

namespace tensorkeep::ps {

// Takes a shard's pushes, each exactly once. A push's contents are checked before any lock is
// taken. In the update order it is then sequenced, given room, logged and applied.
// Thread-safe.
class Pushes {
 public:
  struct Receipts {
    std::vector<Receipt> winners;   // See Sequencer::Winners.
    std::vector<Receipt> prepared;  // Of the pushes that wait for their commit.
  };

  Pushes(LiveModel& model, UpdateOrder& order, MemoryBudget& memory)
      : model_(model), order_(order), memory_(memory) {}

  // Waits until the shard has reached the push's step, if it has one.
  absl::Status AwaitTurn(const PushId& id, const base::Deadline& deadline) const;

  // Returns the version afterwards. A repeat is acknowledged and changes nothing. A minibatch that
  // shard 0 has not `decided` on is OUT_OF_RANGE while a rival is prepared.
  absl::StatusOr<Version> Accept(const Push& push, const base::Deadline& deadline,
                                 bool decided = true);
  // Whether the shard has taken this very push.
  bool HasAccepted(const Receipt& receipt) const;

  // A push in two phases, as proto/shard.proto describes. Prepare says whether it was new.
  absl::StatusOr<bool> Prepare(const Push& push);
  absl::StatusOr<Version> Commit(const Receipt& receipt, const base::Deadline& deadline);
  absl::Status Discard(const Receipt& receipt);
  bool NeedsPreparing(const Receipt& receipt) const;
  // See Sequencer::TakenStep. `id` has passed Prepare or NeedsPreparing.
  Version TakenStep(const PushId& id) const;

  Receipts ListReceipts() const;
  absl::Status RestoreReceipts(const checkpoint::KeptReceipts& kept);

  // Refuses if the shard is short of memory even after it has given back what it can.
  absl::Status CheckMemory();
  // Refuses if `bytes` more would not fit even after the shard has given back what it can.
  absl::Status MakeRoom(size_t bytes);

 private:
  absl::Status CheckId(const PushId& id) const { return Validate(id, model_.settings().mode); }
  absl::StatusOr<ModelUpdate> Check(const Push& push) const;

  // Logs and applies a new push. Of one that was `prepared`, the log needs only the receipt.
  absl::Status LogAndApply(const Push& push, ModelUpdate update, bool prepared)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  absl::Status CheckRoom(const PushId& id, const ModelUpdate& update)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  void ConfirmTensors(const Push& push) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  void ReleaseMemory() ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);

  LiveModel& model_;
  UpdateOrder& order_;
  MemoryBudget& memory_;
};

}  // namespace tensorkeep::ps
