#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "checkpoint/restore_options.h"
#include "checkpoint/shard_writer.h"
#include "checkpoint/store.h"
#include "core/cluster.h"
#include "core/deadline.h"
#include "core/operation.h"
#include "core/status.h"
#include "ps/catalog.h"
#include "ps/declarations.h"
#include "ps/fence.h"
#include "ps/frozen_version.h"
#include "ps/previous_version.h"
#include "ps/reads.h"
#include "ps/saved_versions.h"
#include "ps/step_collector.h"
#include "ps/stream_table.h"
#include "ps/version_gate.h"

namespace tensorkeep {

// One shard of the model. All that changes it takes effect in a single order. It trusts no
// argument, a call that fails changes nothing, and any call may be repeated. Thread-safe.
class Shard {
 public:
  // Without a store it can neither save nor read old versions.
  Shard(int32_t id, const ClusterSettings& settings,
        const std::optional<CheckpointStore>& store = std::nullopt);

  int32_t id() const { return id_; }
  int32_t shard_count() const { return settings_.shard_count; }

  // Before any other call. After an error, drop the shard.
  absl::Status Restore(const CheckpointStore& from, Version version, RestoreOptions::Kind kind);

  // Updates, in shard.cc.

  // See Declarations.
  absl::Status StageValues(uint64_t fingerprint, std::vector<Operation> values);
  absl::StatusOr<std::optional<uint64_t>> Declare(const TensorSpec& spec, uint64_t fingerprint);

  // Returns the version afterwards. A push for a future step waits for it.
  absl::StatusOr<Version> Accept(const Push& push, const Deadline& deadline);

  // See StreamTable. Closing at a mark one past this shard's counts that push as empty.
  absl::Status OpenStream(StreamId stream);
  StreamMark SealStream(StreamId stream);
  absl::Status CloseStream(StreamId stream, const StreamMark& last);

  // Reads, in shard_reads.cc. Each reads a single version: live if it can, or else a checkpoint.

  absl::StatusOr<PullResult> Pull(std::span<const ReadBlocks> wanted, ReadAt at,
                                  const Deadline& deadline) const;
  absl::StatusOr<ScanPage> Scan(const std::string& table, ScanCursor cursor, size_t max_rows,
                                ReadAt at, const Deadline& deadline) const;
  // An empty name means all tensors.
  absl::StatusOr<ShardDescription> Describe(const std::string& tensor, Detail detail, ReadAt at,
                                            const Deadline& deadline) const;
  // Keeps the checkpoint of a FIXED version between reads. Null if there is none yet.
  CheckpointPin Pin(ReadAt at) const;

  // A checkpoint round, in shard_rounds.cc. Rounds have distinct numbers.

  // Ends any other round, holds pushes back, and says how far the shard has come.
  absl::StatusOr<Cut> BeginRound(uint64_t round);
  // Takes the pushes that it lacks of `cut`, freezes that version, and lets pushes go on. ABORTED
  // if they do not come before the fence ends.
  absl::StatusOr<Version> Freeze(uint64_t round, Cut cut);
  absl::StatusOr<ShardReport> Save(uint64_t round);
  // Whether the version was committed or not. Gives up a save in progress.
  void EndRound(uint64_t round);

  // Ends the calls that wait.
  void Stop();

 private:
  // Where a read is served from.
  using Source = std::variant<VersionGate::Hold, SavedVersion>;

  absl::Status AcceptSlot(const StepSlot& slot, ModelUpdate update);
  absl::Status AcceptNext(const StreamPosition& position, std::optional<Version> read_version,
                          const ModelUpdate& update);
  // Half an update must never be seen, or be applied again. So if memory runs out in one of these,
  // the process ends.
  void ApplyStep() noexcept;
  void ApplyNext(const StreamPosition& position, const ModelUpdate& update,
                 int64_t staleness) noexcept;
  void AwaitRoomFor(const ModelUpdate& update);

  // A live version one past `at` serves too, if `can_rewind`.
  absl::StatusOr<Source> SourceFor(ReadAt at, bool can_rewind, const Deadline& deadline) const;

  void AwaitFence(const PushId& id, std::unique_lock<std::mutex>& order);
  void Thaw();

  const int32_t id_;
  const ClusterSettings settings_;
  const std::optional<CheckpointStore> store_;
  Catalog catalog_;
  mutable std::optional<SavedVersions> saved_versions_;
  FreezeBudget budget_;

  // The locks, in the order in which they are taken.

  // Held by each call of a round.
  std::mutex round_mutex_;
  std::atomic<uint64_t> round_ = 0;
  std::atomic<bool> save_cancelled_ = false;
  std::optional<ShardWriter> writer_;
  std::optional<FrozenVersion> frozen_;  // Made and destroyed under `order_` too.
  std::optional<Version> frozen_version_;
  std::optional<absl::StatusOr<ShardReport>> report_;

  // The update order.
  std::mutex order_;
  std::condition_variable order_changed_;  // The fence, or what is behind it.
  Declarations declarations_;
  StepCollector step_;
  StreamTable streams_;
  std::optional<Fence> fence_;

  // Guards the stores' contents, and `previous_`.
  VersionGate gate_;
  std::optional<PreviousVersion> previous_;
};

}  // namespace tensorkeep
