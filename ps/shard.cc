// The part of Shard that applies pushes.
#include "ps/shard.h"

#include <algorithm>

#include "core/text.h"
#include "ps/process_memory.h"
#include "ps/table.h"

namespace tensorkeep {
namespace {

bool OnlyDeletes(const ModelUpdate& update) {
  return std::ranges::all_of(update,
                             [](const auto& part) { return part.second.WrittenBlocks() == 0; });
}

}  // namespace

Shard::Shard(int32_t id, const ClusterSettings& settings,
             const std::optional<CheckpointStore>& store)
    : id_(id), settings_(settings), store_(store), catalog_(id, settings), declarations_(catalog_) {
  if (!store) return;
  saved_versions_.emplace(*store, id, settings.shard_count);
  writer_.emplace(*store, id);
}

void Shard::ImposeBudget(uint64_t bytes, MemoryBudget::Gauge used) {
  memory_.Impose(bytes, std::move(used));
  queue_.set_max_bytes(memory_.max_queued_bytes());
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

absl::Status Shard::AwaitTurn(const PushId& id, const Deadline& deadline) const {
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

absl::Status Shard::CheckRoom(const ModelUpdate& update, size_t growth) {
  for (const auto& [name, part] : update) {
    const size_t written = part.WrittenBlocks();
    if (written > 0 && part.store->block_count() + written > Table::kMaxRows) {
      return absl::ResourceExhaustedError(absl::StrCat(Quote(name), " would pass ", Table::kMaxRows,
                                                       " rows on one shard; use more shards"));
    }
  }
  if (growth == 0 || memory_.CheckFits(step_growth_ + growth).ok()) return absl::OkStatus();
  ReleaseMemory();
  return memory_.CheckFits(step_growth_ + growth);
}

absl::StatusOr<Version> Shard::Accept(const Push& push, const Deadline& deadline) {
  TK_RETURN_IF_ERROR(Validate(push.id, settings_.mode));
  TK_ASSIGN_OR_RETURN(ModelUpdate update, CheckOperations(catalog_, push.operations));
  TK_RETURN_IF_ERROR(CheckRecords(push.id, !SteppedTensors(update).empty()));
  TK_RETURN_IF_ERROR(AwaitTurn(push.id, deadline));

  std::unique_lock lock(order_);
  AwaitFence(push.id, lock);
  EraseDropped(update);
  TK_RETURN_IF_ERROR(std::holds_alternative<StepSlot>(push.id) ? AcceptSlot(push, std::move(update))
                                                               : AcceptNext(push, update));
  if (fence_) order_changed_.notify_all();
  return gate_.current();
}

absl::Status Shard::AcceptSlot(const Push& push, ModelUpdate update) {
  const auto& slot = std::get<StepSlot>(push.id);
  if (const Version version = gate_.current(); slot.step < version) {
    // A finished step had all its slots.
    if (slot.step == version - 1) TK_RETURN_IF_ERROR(step_.CheckWasInLastStep(slot));
    meter_.CountRepeat();
    return absl::OkStatus();
  }
  const size_t growth = GrowthOf(update);
  const size_t bytes = SizeOf(update);
  // A step copies what it overwrites, and with several slots it makes their average too.
  const size_t copies = OnlyDeletes(update) ? 0 : bytes * (slot.slot_count > 1 ? 2 : 1);
  if (!step_.Has(slot.slot)) TK_RETURN_IF_ERROR(CheckRoom(update, growth + copies));
  const Push* unlogged = nullptr;
  const auto commit = [&](const LogRecord& change, Version versions) -> absl::Status {
    if (versions == 0) return Commit(change, versions);
    TK_ASSIGN_OR_RETURN(unlogged, CommitOrReserve(push, bytes));
    return absl::OkStatus();
  };
  const uint64_t rows = ShardMeter::RowsOf(update);
  const int32_t slots_before = step_.pending_slots();
  TK_RETURN_IF_ERROR(step_.Add(push, std::move(update), commit));
  if (step_.pending_slots() == slots_before) {
    meter_.CountRepeat();
    return absl::OkStatus();
  }
  step_growth_ += growth;
  if (step_.complete()) ApplyStep(unlogged);
  meter_.CountPush(rows);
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

absl::Status Shard::AcceptNext(const Push& push, const ModelUpdate& update) {
  const auto& position = std::get<StreamPosition>(push.id);
  TK_ASSIGN_OR_RETURN(const bool is_next, streams_.IsNext(position));
  if (!is_next) {
    meter_.CountRepeat();
    return absl::OkStatus();
  }
  TK_RETURN_IF_ERROR(CheckRoom(update, GrowthOf(update)));
  TK_ASSIGN_OR_RETURN(const Push* unlogged, CommitOrReserve(push, SizeOf(update)));

  int64_t staleness = 0;
  if (push.read_version) {
    staleness = std::max<int64_t>(0, gate_.current() - std::max<Version>(0, *push.read_version));
    meter_.CountStaleness(staleness);
  }
  ApplyNext(position, update, settings_.staleness_modulation ? std::max<int64_t>(1, staleness) : 1,
            unlogged);
  meter_.CountPush(ShardMeter::RowsOf(update));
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
  return absl::OkStatus();
}

ShardProgress Shard::Progress() {
  const std::lock_guard lock(order_);
  return {gate_.current(), streams_.Save(), streams_.Sealed()};
}

}  // namespace tensorkeep
