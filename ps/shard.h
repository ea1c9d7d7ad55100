#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/time.h"
#include "checkpoint/log/reader.h"
#include "checkpoint/log/update_log.h"
#include "checkpoint/store/restore_options.h"
#include "checkpoint/store/shard_writer.h"
#include "checkpoint/store/store.h"
#include "core/operation.h"
#include "core/push_id.h"
#include "ps/memory/memory_budget.h"
#include "ps/memory/push_queue.h"
#include "ps/memory/reply_budget.h"
#include "ps/read/previous_version.h"
#include "ps/read/reads.h"
#include "ps/read/saved_versions.h"
#include "ps/shard_meter.h"
#include "ps/shard_stats.h"
#include "ps/snapshot/fence.h"
#include "ps/snapshot/frozen_version.h"
#include "ps/table/catalog.h"
#include "ps/update/declarations.h"
#include "ps/update/prepared_pushes.h"
#include "ps/update/receipts.h"
#include "ps/update/step_collector.h"
#include "ps/update/stream_table.h"
#include "ps/version_gate.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::ps {

struct ShardProgress {
  Version version = 0;
  checkpoint::SavedStreams streams;
  std::vector<StreamId> sealed;  // Of the open streams, ascending.
};

// One shard of the model. All that changes it is checked, then logged and applied, in a single
// order. It trusts no argument, a call that fails changes nothing, and any call may be repeated.
// Thread-safe.
class Shard {
 public:
  // Without a store it can neither save nor read old versions.
  Shard(int32_t id, const ClusterSettings& settings,
        const std::optional<checkpoint::CheckpointStore>& store = std::nullopt);

  int32_t id() const { return id_; }
  int32_t shard_count() const { return settings_.shard_count; }

  // Waits for no update.
  Version version() const { return gate_.current(); }

  // Recovery and the log, in shard_log.cc. The first four come before any other call, in this
  // order; after an error, drop the shard. RecoverShard() makes them.

  // From the checkpoint that an incarnation starts with.
  absl::Status Restore(const checkpoint::CheckpointStore& from, Version version,
                       checkpoint::RestoreOptions::Kind kind);
  // From a checkpoint of the shard's own incarnation.
  absl::Status RestoreBase(const checkpoint::CheckpointStore& from, Version version);
  absl::Status Replay(const checkpoint::LogEntry& entry);
  // `limit` is in bytes. 0: twice the shard's size, and at least 1 GiB.
  void StartLogging(std::unique_ptr<checkpoint::UpdateLog> log, uint64_t limit);

  // Drops what the committed checkpoints have made needless. Pushes go on meanwhile.
  absl::Status TrimLog();
  // Call it now and then: it fits the limit to the shard's size, and looks for the log's files.
  absl::Status WatchLog();
  // See UpdateLog::EvictWritten.
  void EvictLog();
  // The log has reached its limit, or has been removed. Takes no lock.
  bool WantsCheckpoint() const;
  // After Stop. See UpdateLog::Close.
  absl::Status CloseLog();

  // Tensors, in shard_tensors.cc.

  // See Declarations. A later generation than the name's drops its table first, and with an earlier
  // one the declaration counts as made before that drop.
  absl::Status StageValues(uint64_t fingerprint, std::vector<Operation> values);
  absl::StatusOr<std::optional<uint64_t>> Declare(const TensorSpec& spec, uint64_t fingerprint,
                                                  Generation generation = 0);

  struct NameState {
    Generation generation = 0;
    bool has_table = false;
  };
  // Moves the name on to `generation`, unless it is that far, and drops the table that had it.
  absl::StatusOr<NameState> Drop(const std::string& table, Generation generation);

  const Catalog& catalog() const { return catalog_; }

  // Updates, in shard.cc.

  // Call it after recovery, which no budget may stop, and before any push. 0 bytes: none.
  void ImposeBudget(uint64_t bytes, MemoryBudget::Gauge used);
  MemoryBudget& memory() { return memory_; }
  PushQueue& queue() { return queue_; }
  // Refuses if the shard is short of memory even after it has given back what it can.
  absl::Status CheckMemory();
  // The same for so many more bytes, which must fit below the last resort.
  absl::Status MakeRoom(size_t bytes);

  // Waits until the shard has reached the push's step, if it has one.
  absl::Status AwaitTurn(const PushId& id, const base::Deadline& deadline) const;

  // Returns the version afterwards. A push for a future step waits for it. See Receipts for a push
  // whose identity has been used. A minibatch that shard 0 has not `decided` on is OUT_OF_RANGE
  // while it may have a rival.
  absl::StatusOr<Version> Accept(const Push& push, const base::Deadline& deadline,
                                 bool decided = true);
  // Whether it has taken this very push.
  bool HasAccepted(const Receipt& receipt);

  // A push in two phases. proto/shard.proto describes each call.
  absl::StatusOr<bool> Prepare(const Push& push);
  bool NeedsPreparing(const Receipt& receipt);
  absl::StatusOr<Version> CommitPrepared(const Receipt& receipt, const base::Deadline& deadline);
  absl::Status Discard(const Receipt& receipt);
  std::vector<Receipt> RecentReceipts();
  std::vector<Receipt> PreparedReceipts();
  Version TakenStep(const StepSlot& slot);

  // See StreamTable. Closing at a mark one past this shard's counts that push as empty.
  absl::Status OpenStream(StreamId stream);
  absl::StatusOr<StreamMark> SealStream(StreamId stream);
  absl::Status CloseStream(StreamId stream, const StreamMark& last);

  ShardProgress Progress();

  // Reads, in shard_reads.cc. Each reads a single version: live if it can, or else a checkpoint.

  absl::StatusOr<PullResult> Pull(std::span<const ReadBlocks> wanted, ReadAt at,
                                  const base::Deadline& deadline) const;
  absl::StatusOr<ScanPage> Scan(const std::string& table, ScanCursor cursor, size_t max_rows,
                                ReadAt at, const base::Deadline& deadline) const;
  // An empty name means all tensors.
  absl::StatusOr<ShardDescription> Describe(const std::string& tensor, Detail detail, ReadAt at,
                                            const base::Deadline& deadline) const;
  // Keeps the checkpoint of a FIXED version between reads. Null if there is none yet.
  checkpoint::CheckpointPin Pin(ReadAt at) const;

  // Waits for no update and no disk, and holds no push up. What was replayed is not counted.
  ShardStats Stats() const;

  // A checkpoint round, in shard_rounds.cc. Rounds have distinct numbers.

  // Ends any other round, holds pushes back, and says how far the shard has come. From the freeze
  // of a `last` round on, every change is UNAVAILABLE, unless the round ends without a commit.
  absl::StatusOr<Cut> BeginRound(uint64_t round, bool last = false);
  // Takes the pushes that it lacks of `cut`, freezes that version, starts a new segment of the log,
  // and lets pushes go on. ABORTED if they do not come before the fence ends.
  absl::StatusOr<Cut> Freeze(uint64_t round, Cut cut);
  absl::StatusOr<checkpoint::ShardReport> Save(uint64_t round);
  // Call it now and then. Gives up a version that has been frozen for kFreezeLifetime without a
  // save, so that a master that fails in mid-round holds no push up.
  void ExpireFreeze(absl::Time now);
  static constexpr absl::Duration kFreezeLifetime = absl::Seconds(10);
  // Gives up a save in progress. After a commit, call TrimLog too.
  void EndRound(uint64_t round, bool committed = false);

  // For a new master: gives up any round of its predecessor's, and takes changes again after a last
  // one, as a relaunched shard would.
  void Reopen();

  // Ends the calls that wait, and refuses all changes from now on.
  void Stop();

 private:
  // Where a read is served from.
  using Source = std::variant<VersionGate::Hold, SavedVersion>;

  // Whether the job's last checkpoint has stopped changes.
  enum class Ending : uint8_t { kNo, kUnlessDropped, kForGood };

  // Needs `order_`. See CommitChange.
  absl::Status Commit(const checkpoint::LogRecord& change, Version versions);
  // The same for a push that is about to be applied. Returns it if it is still to be logged, by
  // ApplyAndLog; otherwise null.
  absl::StatusOr<const Push*> CommitOrReserve(const Push& push, size_t bytes);
  absl::Status CheckTakesChanges() const;
  absl::Status Log(const checkpoint::LogRecord& change, Version versions);
  // Needs the gate too, so that nobody sees the update before both have ended.
  void ApplyAndLog(const ModelUpdate& update, int64_t staleness, const Push* unlogged);
  auto Committer() { return std::bind_front(&Shard::Commit, this); }
  // Needs `order_`. Returns the new segment, or 0 if there is no log.
  absl::StatusOr<uint64_t> RollLog();
  absl::Status Load(const SavedVersion& source, bool rates_may_change, bool with_leases);
  void FitLogLimit();

  enum class Phases : uint8_t { kOne, kTwo };  // With two, the push is in the log and has its room.

  // These need `order_`.
  bool IsUsed(const PushId& id) const;
  absl::StatusOr<bool> IsNew(const Receipt& receipt) const;  // False for a repeat.
  absl::Status Take(const Push& push, ModelUpdate update, Phases phases);
  absl::Status TakeSlot(const Push& push, ModelUpdate update, Phases phases);
  absl::Status TakeNext(const Push& push, const ModelUpdate& update, Phases phases);
  void ExpirePrepared();
  absl::Status CheckRoom(const PushId& id, const ModelUpdate& update);
  void ReleaseMemory();
  // Half an update must never be seen, or be applied again. So if memory runs out in one of these,
  // the process ends.
  void ApplyStep(const Push* unlogged) noexcept;
  void ApplyNext(const StreamPosition& position, const ModelUpdate& update, int64_t staleness,
                 const Push* unlogged) noexcept;
  void MakeVersion(const ModelUpdate& update, int64_t staleness, const Push* unlogged,
                   std::optional<PreviousVersion> previous) noexcept;
  void AwaitRoomFor(const ModelUpdate& update);
  // Needs `order_`.
  absl::Status DropUpTo(const std::string& table, Generation generation);
  // Needs `order_`. After a declaration, whether or not it has made the tensor.
  void MeasureTensor(const std::string& name);

  // A drop moves no version, so the checkpoint has a table that the live version has lost.
  std::optional<SavedVersion> SavedBeforeDrop(ReadAt at, const base::Deadline& deadline) const;
  // A read that waits for its version must not keep others from their replies, so that comes first.
  absl::StatusOr<ReplyBudget::Share> AwaitRoomToReply(size_t bytes, ReadAt at,
                                                      const base::Deadline& deadline) const;
  // A live version one past `at` serves too, if `can_rewind`.
  absl::StatusOr<Source> SourceFor(ReadAt at, bool can_rewind,
                                   const base::Deadline& deadline) const;

  void AwaitFence(const PushId& id, std::unique_lock<std::mutex>& order);
  void Thaw();

  const int32_t id_;
  const ClusterSettings settings_;
  const std::optional<checkpoint::CheckpointStore> store_;
  Catalog catalog_;
  mutable std::optional<SavedVersions> saved_versions_;
  FreezeBudget budget_;
  MemoryBudget memory_;
  PushQueue queue_;
  ReplyBudget replies_;
  mutable ShardMeter meter_;
  std::atomic<bool> stopped_ = false;
  std::atomic<Version> last_drop_ = -1;  // Later checkpoints have no dropped table.

  // May be null. It holds the folder's lock, so it outlives `writer_`.
  std::unique_ptr<checkpoint::UpdateLog> log_;
  bool log_limit_is_fixed_ = false;
  std::atomic<uint64_t> log_limit_ = 0;

  // The locks, in the order in which they are taken.

  // Held while the log is trimmed.
  std::mutex trim_mutex_;
  std::map<Version, uint64_t> base_segments_;  // So that each base's manifest is read once.

  // Held by each call of a round.
  std::mutex round_mutex_;
  std::atomic<uint64_t> round_ = 0;
  std::atomic<bool> save_cancelled_ = false;
  std::optional<checkpoint::ShardWriter> writer_;
  std::optional<FrozenVersion> frozen_;  // Made and destroyed under `order_` too.
  bool round_is_last_ = false;
  std::optional<Cut> frozen_cut_;
  absl::Time frozen_at_;
  uint64_t frozen_segment_ = 0;
  std::optional<absl::StatusOr<checkpoint::ShardReport>> report_;
  Generations saved_generations_;  // As of the last save that `writer_` has finished.

  // The update order.
  std::mutex order_;
  std::condition_variable order_changed_;  // The fence, or what is behind it.
  Declarations declarations_;
  StepCollector step_;
  size_t step_growth_ = 0;  // Of its slots.
  StreamTable streams_;
  Receipts receipts_;
  PreparedPushes prepared_;
  std::optional<Fence> fence_;
  Ending ending_ = Ending::kNo;
  absl::Time log_is_slow_until_ = absl::InfinitePast();

  // Guards the stores' contents, and `previous_`.
  VersionGate gate_;
  std::optional<PreviousVersion> previous_;
};

}  // namespace tensorkeep::ps
