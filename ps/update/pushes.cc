#include "ps/update/pushes.h"

#include <utility>

#include "base/text.h"
#include "core/errors.h"
#include "ps/memory/process_memory.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {

absl::Status Pushes::AwaitTurn(const PushId& id, const base::Deadline& deadline) const {
  TK_RETURN_IF_ERROR(CheckId(id));
  const auto* slot = std::get_if<StepSlot>(&id);
  return slot != nullptr ? model_.Await(slot->step, deadline) : absl::OkStatus();
}

absl::StatusOr<ModelUpdate> Pushes::Check(const Push& push) const {
  TK_RETURN_IF_ERROR(CheckId(push.id));
  TK_ASSIGN_OR_RETURN(ModelUpdate update, CheckOperations(model_.catalog(), push.operations));
  TK_RETURN_IF_ERROR(CheckRecords(push.id, !SteppedTensors(update).empty()));
  return update;
}

absl::StatusOr<Version> Pushes::Accept(const Push& push, const base::Deadline& deadline,
                                       bool decided) {
  TK_ASSIGN_OR_RETURN(ModelUpdate update, Check(push));
  TK_RETURN_IF_ERROR(AwaitTurn(push.id, deadline));

  const base::MutexLock lock(order_.mutex);
  order_.AwaitFence(push.id);
  TK_ASSIGN_OR_RETURN(const bool is_new, order_.sequencer->IsNew(push.receipt(), model_.version()));
  if (!is_new) {
    model_.meter().CountRepeat();
    return model_.version();
  }
  if (!decided && model_.catalog().shard() != 0 &&
      order_.sequencer->MayLoseToRival(push.receipt()) && order_.prepared.has_rivals()) {
    return RedirectedError("the slot may have a rival, so shard 0 has to decide first");
  }
  TK_RETURN_IF_ERROR(LogAndApply(push, std::move(update), /*prepared=*/false));
  return model_.version();
}

absl::Status Pushes::LogAndApply(const Push& push, ModelUpdate update, bool prepared) {
  EraseDropped(update);
  if (!prepared) TK_RETURN_IF_ERROR(CheckRoom(push.id, update));
  TK_ASSIGN_OR_RETURN(const bool makes_version, order_.sequencer->CheckAdd(push.id, update));

  std::function<void()> log_meanwhile;
  if (prepared) {
    const checkpoint::PushCommitted commit{push.receipt()};
    TK_RETURN_IF_ERROR(order_.journal.Append(commit, makes_version ? 1 : 0));
  } else if (makes_version) {
    TK_ASSIGN_OR_RETURN(log_meanwhile, order_.journal.AppendOrReserve(push, SizeOf(update)));
  } else {
    TK_RETURN_IF_ERROR(order_.journal.Append(push));
  }

  // The log has the push, or has reserved its space, so nothing may fail from here on.
  model_.meter().CountPush(update);
  if (auto next = order_.sequencer->Add(push, std::move(update), model_.version())) {
    const size_t growth = GrowthOf(next->update);
    model_.Apply(*std::move(next), log_meanwhile);
    memory_.NoteGrowth(growth);
  }
  ConfirmTensors(push);
  order_.prepared.Erase(push.receipt());
  order_.ExpirePrepared(model_.version());
  if (order_.fence) order_.fence_changed.NotifyAll();
  return absl::OkStatus();
}

// A client pushes to a tensor only once it has declared it on every shard.
void Pushes::ConfirmTensors(const Push& push) {
  for (const Operation& operation : push.operations) {
    order_.declarations.Confirm(operation.tensor, operation.generation);
  }
}

bool Pushes::HasAccepted(const Receipt& receipt) const {
  const base::MutexLock lock(order_.mutex);
  return CheckId(receipt.id).ok() &&
         !order_.sequencer->IsNew(receipt, model_.version()).value_or(true);
}

absl::StatusOr<bool> Pushes::Prepare(const Push& push) {
  TK_ASSIGN_OR_RETURN(ModelUpdate update, Check(push));
  const base::MutexLock lock(order_.mutex);
  if (order_.sequencer->IsUsed(push.id, model_.version()) ||
      order_.prepared.Find(push.receipt()) != nullptr) {
    return false;
  }
  EraseDropped(update);
  TK_RETURN_IF_ERROR(CheckRoom(push.id, update));
  const size_t growth = GrowthOf(update);
  TK_RETURN_IF_ERROR(order_.prepared.Add({push, std::move(update), growth}));
  ConfirmTensors(push);
  return true;
}

absl::StatusOr<Version> Pushes::Commit(const Receipt& receipt, const base::Deadline& deadline) {
  TK_RETURN_IF_ERROR(AwaitTurn(receipt.id, deadline));
  const base::MutexLock lock(order_.mutex);
  order_.AwaitFence(receipt.id);
  TK_ASSIGN_OR_RETURN(const bool is_new, order_.sequencer->IsNew(receipt, model_.version()));
  if (!is_new) return model_.version();
  const PreparedPushes::Entry* prepared = order_.prepared.Find(receipt);
  if (prepared == nullptr) return absl::NotFoundError("no such push is prepared");
  TK_RETURN_IF_ERROR(CheckRecords(receipt.id, !SteppedTensors(prepared->update).empty()));
  Push push = prepared->push;
  push.id = receipt.id;
  TK_RETURN_IF_ERROR(LogAndApply(push, prepared->update, /*prepared=*/true));
  return model_.version();
}

absl::Status Pushes::Discard(const Receipt& receipt) {
  const base::MutexLock lock(order_.mutex);
  if (order_.prepared.Find(receipt) == nullptr) return absl::OkStatus();
  TK_RETURN_IF_ERROR(order_.journal.Append(checkpoint::PushDiscarded{receipt}));
  order_.prepared.Erase(receipt);
  return absl::OkStatus();
}

bool Pushes::NeedsPreparing(const Receipt& receipt) const {
  if (!CheckId(receipt.id).ok()) return true;
  const base::MutexLock lock(order_.mutex);
  return !order_.sequencer->IsUsed(receipt.id, model_.version()) &&
         order_.prepared.Find(receipt) == nullptr;
}

Version Pushes::TakenStep(const PushId& id) const {
  const base::MutexLock lock(order_.mutex);
  return order_.sequencer->TakenStep(id, model_.version());
}

Pushes::Receipts Pushes::ListReceipts() const {
  const base::MutexLock lock(order_.mutex);
  return {order_.sequencer->Winners(model_.version()), order_.prepared.List()};
}

absl::Status Pushes::RestoreReceipts(const checkpoint::KeptReceipts& kept) {
  for (const Receipt& receipt : kept.receipts) TK_RETURN_IF_ERROR(CheckId(receipt.id));
  const base::MutexLock lock(order_.mutex);
  order_.sequencer->RestoreReceipts(kept);
  return absl::OkStatus();
}

absl::Status Pushes::CheckRoom(const PushId& id, const ModelUpdate& update) {
  for (const auto& [name, part] : update) {
    const size_t written = part.WrittenBlocks();
    if (written > 0 && part.tensor->block_count() + written > Table::kMaxRows) {
      return absl::ResourceExhaustedError(absl::StrCat(base::Quote(name), " would pass ",
                                                       Table::kMaxRows,
                                                       " rows on one shard; use more shards"));
    }
  }
  size_t needed = GrowthOf(update) + order_.sequencer->WorkingBytes(id, update);
  if (needed == 0) return absl::OkStatus();
  needed += order_.sequencer->ReservedBytes() + order_.prepared.growth();
  if (memory_.CheckFits(needed).ok()) return absl::OkStatus();
  ReleaseMemory();
  return memory_.CheckFits(needed);
}

absl::Status Pushes::CheckMemory() {
  if (memory_.CheckNotShort().ok()) return absl::OkStatus();
  const base::MutexLock lock(order_.mutex);
  ReleaseMemory();
  return memory_.CheckNotShort();
}

absl::Status Pushes::MakeRoom(size_t bytes) {
  if (memory_.CheckFits(bytes).ok()) return absl::OkStatus();
  const base::MutexLock lock(order_.mutex);
  ReleaseMemory();
  return memory_.CheckFits(bytes);
}

void Pushes::ReleaseMemory() {
  if (!order_.frozen) model_.Pack();
  ReleaseFreeMemory();
}

}  // namespace tensorkeep::ps
