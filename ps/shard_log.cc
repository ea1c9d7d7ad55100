// The part of Shard that logs its changes, and brings it back from a checkpoint and a log.
#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "base/parallel.h"
#include "checkpoint/log/bases.h"
#include "core/push_id.h"
#include "ps/recovery/loading.h"
#include "ps/shard.h"

namespace tensorkeep::ps {
namespace {

constexpr uint64_t kLeastLogLimit = uint64_t{1} << 30;
constexpr absl::Duration kSlowWrite = absl::Milliseconds(100);
constexpr absl::Duration kSlowSpell = absl::Seconds(10);

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace

absl::Status Shard::Restore(const checkpoint::CheckpointStore& from, Version version,
                            checkpoint::RestoreOptions::Kind kind) {
  TK_ASSIGN_OR_RETURN(SavedVersion opened,
                      SavedVersions(from, id_, shard_count()).Open(version, absl::InfinitePast()));
  if (kind != checkpoint::RestoreOptions::Kind::kWeightsOnly) {
    return Load(opened, kind == checkpoint::RestoreOptions::Kind::kNewRun, /*with_leases=*/false);
  }
  const std::lock_guard lock(order_);
  const auto source = std::make_shared<const SavedVersion>(std::move(opened));
  declarations_.FillNewTensors([this, source](TensorStore& store) {
    return LoadWeights(source->reader(), store, id_, shard_count());
  });
  return absl::OkStatus();
}

absl::Status Shard::RestoreBase(const checkpoint::CheckpointStore& from, Version version) {
  TK_ASSIGN_OR_RETURN(const SavedVersion opened,
                      SavedVersions(from, id_, shard_count()).Open(version, absl::InfinitePast()));
  return Load(opened, /*rates_may_change=*/false, /*with_leases=*/true);
}

absl::Status Shard::Load(const SavedVersion& source, bool rates_may_change, bool with_leases) {
  const std::lock_guard lock(order_);
  const checkpoint::Manifest& manifest = source.reader().manifest();
  if (manifest.settings.seed != settings_.seed) {
    return absl::InvalidArgumentError(absl::StrCat("the checkpoint's rows start from seed ",
                                                   manifest.settings.seed, ", not ",
                                                   settings_.seed));
  }
  for (const auto& [name, generation] : manifest.generations) catalog_.Drop(name, generation);
  if (!manifest.generations.empty()) last_drop_ = manifest.version - 1;
  std::vector<TensorStore*> stores;
  for (const checkpoint::SavedTensor& tensor : manifest.tensors) {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<TensorStore> store, catalog_.Make(tensor.spec));
    stores.push_back(store.get());
    declarations_.Adopt(std::move(store), rates_may_change);
  }
  TK_RETURN_IF_ERROR(LoadAll(source.reader(), stores, id_, shard_count()));
  for (const TensorStore* store : stores) meter_.Measure(*store);
  streams_.Restore(manifest.streams, with_leases);
  receipts_.Restore({.first_step = manifest.version});
  gate_.Advance([] {}, manifest.version);
  return absl::OkStatus();
}

absl::Status Shard::Replay(const checkpoint::LogEntry& entry) {
  const auto check_version = [&](Version least, Version most) {
    if (least <= entry.version && entry.version <= most) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("it leads to version ", entry.version, ", and the shard is at ", version()));
  };
  TK_RETURN_IF_ERROR(check_version(version(), version() + 1));
  const Overloaded apply = {
      [&](const Push& push) { return Accept(push, absl::InfinitePast()).status(); },
      [&](const checkpoint::PushPrepared& prepared) { return Prepare(prepared.push).status(); },
      [&](const checkpoint::PushCommitted& committed) {
        return CommitPrepared(committed.receipt, absl::InfinitePast()).status();
      },
      [&](const checkpoint::PushDiscarded& discarded) { return Discard(discarded.receipt); },
      [&](const checkpoint::KeptReceipts& kept) {
        for (const Receipt& receipt : kept.receipts) {
          TK_RETURN_IF_ERROR(Validate(receipt.id, settings_.mode));
        }
        const std::lock_guard lock(order_);
        receipts_.Restore(kept);
        return absl::OkStatus();
      },
      [&](const checkpoint::ValuesStaged& staged) {
        return StageValues(staged.fingerprint, staged.values);
      },
      [&](const checkpoint::TensorDeclared& declared) {
        const std::lock_guard lock(order_);
        absl::Status status = declarations_.Replay(declared, Committer());
        MeasureTensor(declared.spec.name);
        return status;
      },
      [&](const checkpoint::TableDropped& dropped) {
        const std::lock_guard lock(order_);
        return DropUpTo(dropped.name, dropped.generation);
      },
      [&](const checkpoint::StreamOpened& opened) { return OpenStream(opened.stream); },
      [&](const checkpoint::StreamSealed& sealed) { return SealStream(sealed.stream).status(); },
      [&](const checkpoint::StreamClosed& closed) {
        return CloseStream(closed.stream, closed.last);
      },
      [&](const checkpoint::RatesOpen& open) {
        const std::lock_guard lock(order_);
        declarations_.Replay(open);
        return absl::OkStatus();
      }};
  TK_RETURN_IF_ERROR(std::visit(apply, entry.record));
  return check_version(version(), version());
}

void Shard::StartLogging(std::unique_ptr<checkpoint::UpdateLog> log, uint64_t limit) {
  log_ = std::move(log);
  log_limit_ = limit;
  log_limit_is_fixed_ = limit > 0;
  FitLogLimit();
  meter_.ResetCounts();  // The predecessor has counted the pushes that were replayed.
}

absl::Status Shard::Commit(const checkpoint::LogRecord& change, Version versions) {
  TK_RETURN_IF_ERROR(CheckTakesChanges());
  return Log(change, versions);
}

absl::StatusOr<const Push*> Shard::CommitOrReserve(const Push& push, size_t bytes) {
  constexpr size_t kWorthOverlapping = 256 << 10;
  TK_RETURN_IF_ERROR(CheckTakesChanges());
  if (log_ && bytes >= kWorthOverlapping && absl::Now() >= log_is_slow_until_ &&
      log_->Reserve(push))
    return &push;
  TK_RETURN_IF_ERROR(Log(push, 1));
  return nullptr;
}

void Shard::ApplyAndLog(const ModelUpdate& update, int64_t staleness, const Push* unlogged) {
  if (unlogged == nullptr) return ApplyUpdate(update, staleness);
  base::ParallelFor(2, 1, [&](size_t task, size_t /*end*/) {
    if (task == 1) return ApplyUpdate(update, staleness);
    const absl::Time start = absl::Now();
    if (const absl::Status logged = Log(*unlogged, 1); !logged.ok()) {
      // The weights are ahead of the log and cannot go back, but a successor's will match it.
      std::cerr << "shard " << id_ << " ends, as a write to reserved space failed: " << logged
                << "\n";
      std::abort();
    }
    // Reads have been waiting too, which they need not while the write comes first.
    if (absl::Now() - start > kSlowWrite) log_is_slow_until_ = absl::Now() + kSlowSpell;
  });
}

absl::Status Shard::CheckTakesChanges() const {
  if (stopped_) return absl::UnavailableError("the shard is stopping");
  if (ending_ == Ending::kNo) return absl::OkStatus();
  return absl::UnavailableError("the job is ending, and its last checkpoint has been taken");
}

absl::Status Shard::Log(const checkpoint::LogRecord& change, Version versions) {
  if (log_) TK_RETURN_IF_ERROR(log_->Append(change, gate_.current() + versions));
  const auto* prepared = std::get_if<checkpoint::PushPrepared>(&change);
  if (const Push* push = prepared != nullptr ? &prepared->push : std::get_if<Push>(&change)) {
    // A client pushes to a tensor only once it has declared it everywhere.
    for (const Operation& operation : push->operations) {
      declarations_.Confirm(operation.tensor, operation.generation);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> Shard::RollLog() {
  if (!log_) return 0;
  std::vector<checkpoint::LogRecord> carried;
  declarations_.Carry(carried);
  receipts_.Carry(carried);
  step_.Carry(carried);
  prepared_.Carry(carried);
  for (const StreamId stream : streams_.Sealed())
    carried.emplace_back(checkpoint::StreamSealed{stream});
  return log_->Roll(carried, gate_.current());
}

absl::Status Shard::TrimLog() {
  if (!log_) return absl::OkStatus();
  const checkpoint::CheckpointStore& store = log_->place().store;
  const std::lock_guard trimming(trim_mutex_);
  const uint64_t oldest_segment = log_->oldest_segment();
  std::optional<checkpoint::Manifest> newest;
  std::vector<uint64_t> bases;
  // The history is for point-in-time restore, which only sync mode has.
  const auto wants_more = [&] {
    return settings_.mode == Mode::kSync && bases.back() > oldest_segment &&
           std::ssize(bases) != newest->keep;
  };
  TK_RETURN_IF_ERROR(checkpoint::ForEachBase(
      store, log_->place().incarnation, [&](const checkpoint::Manifest& base) {
        if (!newest) newest = base;
        bases.push_back(checkpoint::SegmentAfter(base, id_));
        return base_segments_.insert_or_assign(base.version, bases.back()).second && wants_more();
      }));
  if (!newest) return absl::OkStatus();
  auto older = base_segments_.upper_bound(newest->version);
  for (bases.clear(); older != base_segments_.begin() && (bases.empty() || wants_more());) {
    bases.push_back((--older)->second);
  }
  base_segments_.erase(base_segments_.begin(), older);
  if (wants_more()) bases.push_back(checkpoint::kFirstSegment);

  // The master may have died between naming the manifest and syncing that name.
  TK_RETURN_IF_ERROR(store.fs().Sync(store.VersionDir(newest->version)));
  FitLogLimit();
  TK_RETURN_IF_ERROR(log_->Trim(bases, log_limit_));
  const std::lock_guard lock(order_);
  for (const checkpoint::SavedTensor& tensor : newest->tensors) {
    declarations_.Confirm(tensor.spec.name, GenerationIn(newest->generations, tensor.spec.name));
  }
  return absl::OkStatus();
}

void Shard::FitLogLimit() {
  if (log_limit_is_fixed_) return;
  const VersionGate::Hold no_writes = gate_.HoldCurrent();
  uint64_t size = 0;
  for (const SharedStore& store : catalog_.All()) {
    size += store->block_count() * store->block_floats() * sizeof(float);
  }
  log_limit_ = std::max(kLeastLogLimit, 2 * size);
}

absl::Status Shard::WatchLog() {
  if (!log_) return absl::OkStatus();
  if (log_->needed_bytes() > kLeastLogLimit / 2) FitLogLimit();
  return log_->CheckFiles();
}

void Shard::EvictLog() {
  if (log_) log_->EvictWritten();
}

bool Shard::WantsCheckpoint() const {
  return log_ && (log_->has_gap() || log_->needed_bytes() >= log_limit_);
}

absl::Status Shard::CloseLog() {
  const std::lock_guard lock(order_);
  return log_ ? log_->Close() : absl::OkStatus();
}

}  // namespace tensorkeep::ps
