#include "ps/update/pushes.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "core/errors.h"
#include "ps/cache/model_cache.h"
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
  TK_RETURN_IF_ERROR(CheckRecords(push.id, HasGradients(update)));
  return update;
}

absl::StatusOr<Version> Pushes::Accept(const Push& push, const base::Deadline& deadline,
                                       bool decided) {
  TK_ASSIGN_OR_RETURN(ModelUpdate update, Check(push));
  TK_RETURN_IF_ERROR(AwaitTurn(push.id, deadline));
  FetchColdRows(model_, update);
  Arrival arrival{push, std::move(update), decided};
  while (true) {
    waiting_.Run(arrival, [this](std::span<Arrival* const> arrivals) { Take(arrivals); });
    if (!std::exchange(arrival.fenced, false)) return std::move(arrival.outcome);
    // It waits outside the queue, as the fence may be waiting for a push behind it.
    const base::MutexLock lock(order_.mutex);
    order_.AwaitFence(push.id);
  }
}

void Pushes::Take(std::span<Arrival* const> arrivals) {
  // Readers wait while a group is applied.
  constexpr size_t kLargestGroupBytes = 4 << 20;
  const base::MutexLock lock(order_.mutex);
  const Sequencer& sequencer = *order_.sequencer;
  Group group;
  for (Arrival* arrival : arrivals) {
    arrival->fenced = !order_.PassesFence(arrival->push.id);
    if (arrival->fenced) continue;
    const auto is_independent = [&](const Arrival* member) {
      return sequencer.AreIndependent(member->push.id, arrival->push.id);
    };
    if (group.bytes >= kLargestGroupBytes || !std::ranges::all_of(group.members, is_independent)) {
      Flush(group);
    }
    const absl::StatusOr<bool> is_new = IsNew(*arrival);
    if (!is_new.ok()) {
      arrival->outcome = is_new.status();
    } else if (!*is_new) {
      model_.meter().CountRepeat();
      arrival->outcome = model_.version();
    } else if (!Admit(*arrival, group).ok()) {
      Flush(group);
      TakeAlone(*arrival);
    }
  }
  Flush(group);
}

void Pushes::TakeAlone(Arrival& arrival) {
  Group group;
  absl::Status taken = Admit(arrival, group);
  if (taken.ok()) taken = LogAndApply(group);
  if (!taken.ok()) arrival.outcome = std::move(taken);
}

void Pushes::Flush(Group& group) {
  const Group all = std::exchange(group, {});
  if (all.members.empty()) return;
  const absl::Status taken = LogAndApply(all);
  if (taken.ok()) return;
  if (all.members.size() == 1) {
    all.members[0]->outcome = taken;
  } else {
    for (Arrival* member : all.members) TakeAlone(*member);
  }
}

absl::StatusOr<bool> Pushes::IsNew(const Arrival& arrival) {
  const Receipt receipt = arrival.push.receipt();
  TK_ASSIGN_OR_RETURN(const bool is_new, order_.sequencer->IsNew(receipt, model_.version()));
  if (is_new && !arrival.decided && model_.catalog().shard() != 0 &&
      order_.sequencer->MayLoseToRival(receipt) && order_.prepared.has_rivals()) {
    return RedirectedError("the slot may have a rival, so shard 0 has to decide first");
  }
  return is_new;
}

absl::Status Pushes::Admit(Arrival& arrival, Group& group) {
  const PushId& id = arrival.push.id;
  EraseDropped(arrival.update);
  size_t memory = 0;
  if (!arrival.prepared) {
    TK_ASSIGN_OR_RETURN(memory, CheckRoom(id, arrival.update, group));
  }
  const GroupSize size = {static_cast<int32_t>(group.members.size()) + 1,
                          group.bytes + SizeOf(arrival.update)};
  TK_ASSIGN_OR_RETURN(arrival.makes_version, order_.sequencer->CheckAdd(id, size));
  group.members.push_back(&arrival);
  group.bytes = size.bytes;
  group.memory += memory;
  return absl::OkStatus();
}

absl::Status Pushes::LogAndApply(const Group& group) {
  std::vector<checkpoint::EncodedChange> changes;
  Version version = model_.version();
  for (const Arrival* member : group.members) {
    version += member->makes_version ? 1 : 0;
    if (!order_.journal.has_log()) continue;
    const Push& push = member->push;
    changes.push_back({member->prepared
                           ? checkpoint::EncodeRecord(checkpoint::PushCommitted{push.receipt()})
                           : checkpoint::EncodePush(push),
                       version});
  }
  const Arrival& last = *group.members.back();
  const size_t applied_bytes = last.makes_version && !last.prepared ? group.bytes : 0;
  TK_ASSIGN_OR_RETURN(const auto log_meanwhile,
                      order_.journal.AppendOrReserve(changes, applied_bytes));
  Apply(group, log_meanwhile);
  return absl::OkStatus();
}

// The log has the group, or has reserved its space, so nothing may fail from here on.
void Pushes::Apply(const Group& group, const std::function<void()>& log_meanwhile) noexcept {
  std::vector<NextVersion> versions;
  size_t growth = 0;
  const Version before = model_.version();
  for (Arrival* member : group.members) {
    const Push& push = member->push;
    model_.meter().CountPush(member->update);
    const Version now = before + std::ssize(versions);
    if (auto next = order_.sequencer->Add(push, std::move(member->update), now)) {
      growth += GrowthOf(next->update);
      versions.push_back(*std::move(next));
    }
    if (!member->prepared) ConfirmTensors(push);
    order_.prepared.Erase(push.receipt());
    member->outcome = before + std::ssize(versions);
  }
  if (!versions.empty()) model_.Apply(versions, log_meanwhile);
  memory_.NoteGrowth(growth);
  order_.ExpirePrepared(model_.version());
  if (order_.fence) order_.fence_changed.NotifyAll();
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
  FetchColdRows(model_, update);
  const base::MutexLock lock(order_.mutex);
  if (order_.sequencer->IsUsed(push.id, model_.version()) ||
      order_.prepared.Find(push.receipt()) != nullptr) {
    return false;
  }
  EraseDropped(update);
  TK_RETURN_IF_ERROR(CheckRoom(push.id, update, Group()).status());
  const size_t growth =
      GrowthOf(update) + (order_.versions_agree ? ColdDeletionBytesOf(update) : 0);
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
  TK_RETURN_IF_ERROR(CheckRecords(receipt.id, HasGradients(prepared->update)));
  Push push = prepared->push;
  push.id = receipt.id;
  Arrival arrival{.push = push, .update = prepared->update, .prepared = true};
  TakeAlone(arrival);
  return std::move(arrival.outcome);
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

absl::StatusOr<size_t> Pushes::CheckRoom(const PushId& id, const ModelUpdate& update,
                                         const Group& ahead) {
  for (const auto& [name, part] : update) {
    const size_t written = part.WrittenBlocks();
    // A row takes at least a byte of a push.
    if (written > 0 && part.tensor->blocks_in_memory() + ahead.bytes + written > Table::kMaxRows) {
      return absl::ResourceExhaustedError(absl::StrCat(base::Quote(name), " would pass ",
                                                       Table::kMaxRows,
                                                       " rows on one shard; use more shards"));
    }
  }
  const size_t own = GrowthOf(update) + order_.sequencer->WorkingBytes(id, update);
  const size_t all =
      own + ahead.memory + order_.sequencer->ReservedBytes() + order_.prepared.growth();
  if (own == 0 || memory_.CheckFits(all).ok()) return own;
  ReleaseMemory(model_, order_.frozen);
  TK_RETURN_IF_ERROR(memory_.CheckFits(all));
  return own;
}

absl::Status Pushes::CheckMemory() {
  if (memory_.CheckNotShort().ok()) return absl::OkStatus();
  const base::MutexLock lock(order_.mutex);
  ReleaseMemory(model_, order_.frozen);
  return memory_.CheckNotShort();
}

absl::Status Pushes::MakeRoom(size_t bytes) {
  if (memory_.CheckFits(bytes).ok()) return absl::OkStatus();
  const base::MutexLock lock(order_.mutex);
  ReleaseMemory(model_, order_.frozen);
  return memory_.CheckFits(bytes);
}

}  // namespace tensorkeep::ps
