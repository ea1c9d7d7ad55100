// The part of Shard that applies pushes.
#include "ps/shard.h"

#include <algorithm>

#include "base/text.h"
#include "ps/memory/process_memory.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

bool OnlyDeletes(const ModelUpdate& update) {
  return std::ranges::all_of(update,
                             [](const auto& part) { return part.second.WrittenBlocks() == 0; });
}

absl::StatusOr<ModelUpdate> CheckPush(const Catalog& catalog, Mode mode, const Push& push) {
  TK_RETURN_IF_ERROR(Validate(push.id, mode));
  TK_ASSIGN_OR_RETURN(ModelUpdate update, CheckOperations(catalog, push.operations));
  TK_RETURN_IF_ERROR(CheckRecords(push.id, !SteppedTensors(update).empty()));
  return update;
}

}  // namespace

Shard::Shard(int32_t id, const ClusterSettings& settings,
             const std::optional<checkpoint::CheckpointStore>& store)
    : id_(id), settings_(settings), store_(store), catalog_(id, settings), declarations_(catalog_) {
  if (!store) return;
  saved_versions_.emplace(*store, id, settings.shard_count);
  writer_.emplace(*store, id);
}

void Shard::ImposeBudget(uint64_t bytes, MemoryBudget::Gauge used) {
  memory_.Impose(bytes, std::move(used));
  queue_.set_max_bytes(memory_.max_queued_bytes());
  replies_.set_max_bytes(memory_.max_reply_bytes());
}

absl::Status Shard::CheckMemory() {
  if (memory_.CheckNotShort().ok()) return absl::OkStatus();
  const std::lock_guard lock(order_);
  ReleaseMemory();
  return memory_.CheckNotShort();
}

absl::Status Shard::MakeRoom(size_t bytes) {
  if (memory_.CheckFits(bytes).ok()) return absl::OkStatus();
  const std::lock_guard lock(order_);
  ReleaseMemory();
  return memory_.CheckFits(bytes);
}

absl::Status Shard::AwaitTurn(const PushId& id, const base::Deadline& deadline) const {
  const auto* slot = std::get_if<StepSlot>(&id);
  TK_RETURN_IF_ERROR(Validate(id, settings_.mode));
  return slot != nullptr ? gate_.Await(slot->step, deadline) : absl::OkStatus();
}

void Shard::ReleaseMemory() {
  const auto pack = [&] {
    for (const SharedStore& store : catalog_.All()) {
      if (store->spec().is_table()) dynamic_cast<Table&>(*store).Pack();
    }
  };
  if (!frozen_) gate_.Advance(pack, /*versions=*/0);
  ReleaseFreeMemory();
}

absl::Status Shard::CheckRoom(const PushId& id, const ModelUpdate& update) {
  for (const auto& [name, part] : update) {
    const size_t written = part.WrittenBlocks();
    if (written > 0 && part.store->block_count() + written > Table::kMaxRows) {
      return absl::ResourceExhaustedError(absl::StrCat(base::Quote(name), " would pass ",
                                                       Table::kMaxRows,
                                                       " rows on one shard; use more shards"));
    }
  }
  size_t needed = GrowthOf(update);
  // A step copies what it overwrites, and with several slots it makes their average too.
  if (const auto* slot = std::get_if<StepSlot>(&id); slot != nullptr && !OnlyDeletes(update)) {
    needed += SizeOf(update) * (slot->slot_count > 1 ? 2 : 1);
  }
  if (needed == 0) return absl::OkStatus();
  needed += step_growth_ + prepared_.growth();
  if (memory_.CheckFits(needed).ok()) return absl::OkStatus();
  ReleaseMemory();
  return memory_.CheckFits(needed);
}

absl::StatusOr<Version> Shard::Accept(const Push& push, const base::Deadline& deadline,
                                      bool decided) {
  TK_ASSIGN_OR_RETURN(ModelUpdate update, CheckPush(catalog_, settings_.mode, push));
  TK_RETURN_IF_ERROR(AwaitTurn(push.id, deadline));

  std::unique_lock lock(order_);
  AwaitFence(push.id, lock);
  TK_ASSIGN_OR_RETURN(const bool is_new, IsNew(push.receipt()));
  if (is_new) {
    const bool is_minibatch = settings_.mode == Mode::kSync && push.fingerprint == kNoFingerprint;
    if (is_minibatch && !decided && id_ != 0 && prepared_.has_rivals()) {
      return absl::OutOfRangeError("the slot may have a rival, so shard 0 has to decide first");
    }
    TK_RETURN_IF_ERROR(Take(push, std::move(update), Phases::kOne));
  } else {
    meter_.CountRepeat();
  }
  return gate_.current();
}

bool Shard::HasAccepted(const Receipt& receipt) {
  const std::lock_guard lock(order_);
  return !IsNew(receipt).value_or(true);
}

absl::StatusOr<bool> Shard::Prepare(const Push& push) {
  TK_ASSIGN_OR_RETURN(ModelUpdate update, CheckPush(catalog_, settings_.mode, push));
  const std::lock_guard lock(order_);
  if (IsUsed(push.id) || prepared_.Find(push.receipt()) != nullptr) return false;
  EraseDropped(update);
  TK_RETURN_IF_ERROR(CheckRoom(push.id, update));
  const size_t growth = GrowthOf(update);
  TK_RETURN_IF_ERROR(prepared_.Add({push, std::move(update), growth}, Committer()));
  return true;
}

bool Shard::NeedsPreparing(const Receipt& receipt) {
  const std::lock_guard lock(order_);
  return !IsUsed(receipt.id) && prepared_.Find(receipt) == nullptr;
}

absl::StatusOr<Version> Shard::CommitPrepared(const Receipt& receipt,
                                              const base::Deadline& deadline) {
  TK_RETURN_IF_ERROR(AwaitTurn(receipt.id, deadline));
  std::unique_lock lock(order_);
  AwaitFence(receipt.id, lock);
  TK_ASSIGN_OR_RETURN(const bool is_new, IsNew(receipt));
  if (!is_new) return gate_.current();
  const PreparedPushes::Entry* prepared = prepared_.Find(receipt);
  if (prepared == nullptr) return absl::NotFoundError("no such push is prepared");
  TK_RETURN_IF_ERROR(CheckRecords(receipt.id, !SteppedTensors(prepared->update).empty()));
  Push push = prepared->push;
  push.id = receipt.id;
  TK_RETURN_IF_ERROR(Take(push, prepared->update, Phases::kTwo));
  return gate_.current();
}

absl::Status Shard::Discard(const Receipt& receipt) {
  const std::lock_guard lock(order_);
  if (prepared_.Find(receipt) == nullptr) return absl::OkStatus();
  TK_RETURN_IF_ERROR(Commit(checkpoint::PushDiscarded{receipt}, 0));
  prepared_.Erase(receipt);
  return absl::OkStatus();
}

std::vector<Receipt> Shard::RecentReceipts() {
  const std::lock_guard lock(order_);
  return receipts_.FromStep(gate_.current() - 1);
}

std::vector<Receipt> Shard::PreparedReceipts() {
  const std::lock_guard lock(order_);
  return prepared_.List();
}

Version Shard::TakenStep(const StepSlot& slot) {
  const std::lock_guard lock(order_);
  const bool taken = step_.Has(slot.slot) || !step_.CheckIsInStep(slot).ok();
  return gate_.current() - (taken ? 0 : 1);
}

bool Shard::IsUsed(const PushId& id) const {
  const auto* slot = std::get_if<StepSlot>(&id);
  if (slot == nullptr) return !streams_.IsNext(std::get<StreamPosition>(id)).value_or(false);
  const Version version = gate_.current();
  return slot->step < version || (slot->step == version && step_.Has(slot->slot));
}

absl::StatusOr<bool> Shard::IsNew(const Receipt& receipt) const {
  if (const auto* slot = std::get_if<StepSlot>(&receipt.id)) {
    if (!IsUsed(*slot)) return true;
    TK_RETURN_IF_ERROR(receipts_.CheckRepeat(receipt));
    const Version age = gate_.current() - slot->step;
    if (age == 0) TK_RETURN_IF_ERROR(step_.CheckIsInStep(*slot));
    if (age == 1) TK_RETURN_IF_ERROR(step_.CheckWasInLastStep(*slot));
    return false;
  }
  const auto& position = std::get<StreamPosition>(receipt.id);
  if (IsLeased(position.stream) && streams_.HasEnded(position.stream)) {
    TK_RETURN_IF_ERROR(receipts_.CheckReached(position));
  } else {
    TK_ASSIGN_OR_RETURN(const bool is_next, streams_.IsNext(position));
    if (is_next) return true;
  }
  TK_RETURN_IF_ERROR(receipts_.CheckRepeat(receipt));
  return false;
}

absl::Status Shard::Take(const Push& push, ModelUpdate update, Phases phases) {
  EraseDropped(update);
  if (phases == Phases::kOne) TK_RETURN_IF_ERROR(CheckRoom(push.id, update));
  const uint64_t rows = ShardMeter::RowsOf(update);
  TK_RETURN_IF_ERROR(std::holds_alternative<StepSlot>(push.id)
                         ? TakeSlot(push, std::move(update), phases)
                         : TakeNext(push, update, phases));
  receipts_.Add(push.receipt());
  prepared_.Erase(push.receipt());
  ExpirePrepared();
  meter_.CountPush(rows);
  if (fence_) order_changed_.notify_all();
  return absl::OkStatus();
}

void Shard::ExpirePrepared() { prepared_.Expire(std::bind_front(&Shard::IsUsed, this)); }

absl::Status Shard::TakeSlot(const Push& push, ModelUpdate update, Phases phases) {
  const size_t growth = GrowthOf(update);
  const size_t bytes = SizeOf(update);
  const Push* unlogged = nullptr;
  const auto commit = [&](const checkpoint::LogRecord& change, Version versions) -> absl::Status {
    if (phases == Phases::kTwo) return Commit(checkpoint::PushCommitted{push.receipt()}, versions);
    if (versions == 0) return Commit(change, versions);
    TK_ASSIGN_OR_RETURN(unlogged, CommitOrReserve(push, bytes));
    return absl::OkStatus();
  };
  TK_RETURN_IF_ERROR(step_.Add(push, std::move(update), commit));
  step_growth_ += growth;
  if (step_.complete()) ApplyStep(unlogged);
  return absl::OkStatus();
}

void Shard::ApplyStep(const Push* unlogged) noexcept {
  ModelUpdate average = step_.TakeAverage();
  step_growth_ = 0;
  AwaitRoomFor(average);
  // Only the holder of `order_` writes weights, so it may read them while readers carry on.
  MakeVersion(average, /*staleness=*/1, unlogged, PreviousVersion(average));
}

void Shard::MakeVersion(const ModelUpdate& update, int64_t staleness, const Push* unlogged,
                        std::optional<PreviousVersion> previous) noexcept {
  gate_.Advance([&] {
    for (Table* table : catalog_.bounded()) table->BeginVersion(gate_.current() + 1);
    ApplyAndLog(update, staleness, unlogged);
    for (Table* table : catalog_.bounded()) {
      table->EndVersion([&](std::span<const int64_t> evicted) {
        if (previous) previous->KeepEvicted(*table, evicted);
      });
    }
    previous_ = std::move(previous);
  });
  for (const auto& [name, part] : update) meter_.Measure(*part.store);
  for (const Table* table : catalog_.bounded()) meter_.Measure(*table);
  memory_.NoteGrowth(GrowthOf(update));
}

absl::Status Shard::TakeNext(const Push& push, const ModelUpdate& update, Phases phases) {
  const Push* unlogged = nullptr;
  if (phases == Phases::kTwo) {
    TK_RETURN_IF_ERROR(Commit(checkpoint::PushCommitted{push.receipt()}, 1));
  } else {
    TK_ASSIGN_OR_RETURN(unlogged, CommitOrReserve(push, SizeOf(update)));
  }

  int64_t staleness = 0;
  if (push.read_version) {
    staleness = std::max<int64_t>(0, gate_.current() - std::max<Version>(0, *push.read_version));
    meter_.CountStaleness(staleness);
  }
  ApplyNext(std::get<StreamPosition>(push.id), update,
            settings_.staleness_modulation ? std::max<int64_t>(1, staleness) : 1, unlogged);
  return absl::OkStatus();
}

void Shard::ApplyNext(const StreamPosition& position, const ModelUpdate& update, int64_t staleness,
                      const Push* unlogged) noexcept {
  AwaitRoomFor(update);
  MakeVersion(update, staleness, unlogged, std::nullopt);
  streams_.Advance(position.stream, {position.sequence, SteppedTensors(update)});
}

void Shard::AwaitRoomFor(const ModelUpdate& update) {
  if (!frozen_) return;
  size_t row_bytes = 0;
  size_t slice_bytes = 0;
  for (const auto& [name, part] : update) {
    const TensorStore& store = *part.store;
    part.ForEachBatch([&](const BlockBatch& batch) {
      (store.spec().is_table() ? row_bytes : slice_bytes) +=
          batch.ids.size() * store.block_memory();
    });
  }
  budget_.AwaitRoom(row_bytes, slice_bytes);
}

absl::Status Shard::OpenStream(StreamId stream) {
  TK_RETURN_IF_ERROR(Validate(StreamPosition{stream}, settings_.mode));
  const std::lock_guard lock(order_);
  return streams_.Open(stream, Committer());
}

absl::StatusOr<StreamMark> Shard::SealStream(StreamId stream) {
  const std::lock_guard lock(order_);
  return streams_.Seal(stream, Committer());
}

absl::Status Shard::CloseStream(StreamId stream, const StreamMark& last) {
  TK_RETURN_IF_ERROR(Validate(StreamPosition{stream}, settings_.mode));
  // Even an empty push steps its tensors, so that their step counts agree on all shards.
  const std::lock_guard lock(order_);
  TK_ASSIGN_OR_RETURN(const ModelUpdate update,
                      CheckOperations(catalog_, EmptyGradients(last.stepped)));
  TK_ASSIGN_OR_RETURN(const bool lacks_last, streams_.Close(stream, last, Committer()));
  if (lacks_last) MakeVersion(update, /*staleness=*/1, /*unlogged=*/nullptr, std::nullopt);
  ExpirePrepared();
  return absl::OkStatus();
}

ShardProgress Shard::Progress() {
  const std::lock_guard lock(order_);
  return {gate_.current(), streams_.Save(), streams_.Sealed()};
}

}  // namespace tensorkeep::ps
