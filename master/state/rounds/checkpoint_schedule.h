#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "master/state/job_facts.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

// When a job takes checkpoints of its own accord. An interval of 0 means never.
struct CheckpointPolicy {
  int64_t every = 0;       // At the multiples of this version.
  absl::Duration period;   // When this long has passed since the last one.
  bool at_end = false;     // At the last version, or when a serving job is interrupted.
  int64_t eval_every = 0;  // At the multiples of this version, to be evaluated.
  bool resumable = false;  // When the job is interrupted, so that its command can go on from there.
  bool keep_evaluated = false;  // A checkpoint that is evaluated is permanent.
};

// Why a checkpoint is taken. One that is not permanent lasts only for its evaluation.
struct Round {
  bool permanent = false;
  bool evaluated = false;

  bool operator==(const Round&) const = default;
};

// Tracks which checkpoint comes next, and the one round that may be in progress.
class CheckpointSchedule {
 public:
  // The shards start at `version`, and the newest checkpoint is of `saved`.
  CheckpointSchedule(const CheckpointPolicy& policy, Version saved, Version version,
                     bool evaluate_it = false);

  Version saved() const { return saved_; }

  // Makes a permanent checkpoint due now, or as soon as the round in progress has ended.
  void Demand() { demanded_ = true; }
  void DemandEvaluation(Version version) { next_evaluation_ = std::min(next_evaluation_, version); }
  // Demands a checkpoint unless one is being taken, has just been taken, or has lately failed.
  void Suggest();

  // The next version to freeze, or kNever. It moves on only once that version has been frozen.
  Version barrier() const;

  // If a checkpoint is overdue, moves the barrier back towards `earliest`.
  void Pass(absl::Duration elapsed, Version earliest);

  // What the shards' being at `version` calls for. Empty if nothing, or during a round.
  std::optional<Round> Due(Version version) const;

  // Whether `version` calls for a checkpoint, even if a round is in progress.
  bool Wants(Version version) const { return demanded_ || version >= barrier(); }
  bool WantsEvaluation(Version version) const { return version >= next_evaluation_; }

  const std::optional<Round>& round() const { return round_; }
  // Whether the shards are writing a version, which may hold pushes up.
  bool writing() const { return frozen_; }
  void Begin(Round round);
  void Frozen(Version version);
  Round End(Version version);
  // Ends a round that failed. The next comes after a period or at the next multiple, not at once.
  void Abandon(Version version);

 private:
  CheckpointPolicy policy_;
  Version next_save_;
  Version next_evaluation_;
  Version saved_;
  absl::Duration unsaved_for_;
  absl::Duration deaf_for_;  // How much longer suggestions are ignored.
  bool demanded_ = false;
  std::optional<Round> round_;
  bool frozen_ = false;  // Of the round in progress.
};

}  // namespace tensorkeep::master
