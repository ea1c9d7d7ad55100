#pragma once

#include <vector>

#include "core/operation.h"
#include "ps/memory/memory_budget.h"
#include "ps/model/live_model.h"
#include "ps/update/combiner.h"
#include "ps/update/order.h"

namespace tensorkeep::ps {

// Takes a shard's pushes, each exactly once. A push's contents are checked before any lock is
// taken. In the update order it is then sequenced, given room, logged and applied. Pushes that
// wait for the order at the same time are logged and applied as one group, with the same result as
// one after the other. Thread-safe.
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
  // A checked push on its way through the update order.
  struct Arrival {
    const Push& push;
    ModelUpdate update;
    bool decided = true;
    bool prepared = false;  // It has its room, and the log needs only its receipt.
    bool makes_version = false;
    bool fenced = false;  // It has no outcome, and is to come again once it passes the fence.
    absl::StatusOr<Version> outcome = absl::ResourceExhaustedError("the server is out of memory");
  };

  // New pushes, each independent of the others, that the shard has room for.
  struct Group {
    std::vector<Arrival*> members;
    size_t bytes = 0;
    size_t memory = 0;  // That they may yet take.
  };

  absl::Status CheckId(const PushId& id) const { return Validate(id, model_.settings().mode); }
  absl::StatusOr<ModelUpdate> Check(const Push& push) const;

  // Gives each arrival its outcome, or finds it fenced. None is refused for what the others need.
  void Take(std::span<Arrival* const> arrivals);
  void TakeAlone(Arrival& arrival) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  // False for a repeat.
  absl::StatusOr<bool> IsNew(const Arrival& arrival) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  absl::Status Admit(Arrival& arrival, Group& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  // Gives each member its outcome, and empties the group.
  void Flush(Group& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  // After an error nothing has changed.
  absl::Status LogAndApply(const Group& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  void Apply(const Group& group, const std::function<void()>& log_meanwhile) noexcept
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  // Returns the memory that the push may take, if that fits beside the pushes `ahead` of it.
  absl::StatusOr<size_t> CheckRoom(const PushId& id, const ModelUpdate& update, const Group& ahead)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  void ConfirmTensors(const Push& push) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);

  LiveModel& model_;
  UpdateOrder& order_;
  MemoryBudget& memory_;
  Combiner<Arrival> waiting_;
};

}  // namespace tensorkeep::ps
