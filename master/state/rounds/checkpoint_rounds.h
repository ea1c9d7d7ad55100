#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>

#include "master/state/decisions.h"
#include "master/state/job_events.h"
#include "master/state/job_facts.h"
#include "master/state/job_shape.h"
#include "master/state/rounds/checkpoint_schedule.h"

namespace tensorkeep::master {

// Training waits rather than start another evaluation, as each holds a checkpoint on disk.
inline constexpr int64_t kMaxPendingEvaluations = 2;

// Decides when a checkpoint round begins, and what its end means for the job: the rounds that the
// schedule calls for while the job runs, and one last round when it winds down.
class CheckpointRounds {
 public:
  struct Committed {
    Round round;
    bool last = false;
    bool logs_spent = false;  // The shards' logs hold nothing more that is needed.
  };

  explicit CheckpointRounds(const JobShape& shape);

  // The shards start at `version`, which the job's plan may want evaluated, unless it is already.
  void Reconciled(Version version, bool evaluated = false);
  // `earliest` is the first version at which training can be held.
  void Pass(absl::Duration elapsed, Version earliest, const JobFacts& job);
  // A shard's log has grown long.
  void Suggest(const JobFacts& job);
  // Makes a checkpoint due now. False if the job has nothing to save.
  bool Demand(const JobFacts& job);
  void DemandEvaluation(Version version) { schedule_.DemandEvaluation(version); }
  // The job is stopping, and owes a last checkpoint only if it can resume from one.
  void BeginStop() { last_owed_ = policy_.resumable && !round_is_last_; }

  // Returns the round that it has begun, if any. A permanent one is followed by `then`, so the
  // shards take no push after it, which that would lose.
  std::optional<Round> BeginIfDue(int64_t pending_evaluations, const JobFacts& job,
                                  Decisions& decisions,
                                  std::optional<verdict::RollBack> then = std::nullopt);
  void Frozen(Version version) { schedule_.Frozen(version); }
  void ShardLost() { shard_lost_ = true; }
  // Empty if no round was in progress.
  std::optional<Committed> Commit(const event::CheckpointCommitted& committed, const JobFacts& job,
                                  Decisions& decisions);
  // True if a round has ended, and the job can go on without its checkpoint.
  bool Abandon(const absl::Status& error, const JobFacts& job, Decisions& decisions);

  const CheckpointSchedule& schedule() const { return schedule_; }
  // Whether the shards have to stay at `version` for a round that has not frozen it yet.
  bool Holds(Version version) const;
  bool HasUnsavedWork(const JobFacts& job) const;
  bool last_is_owed() const { return last_owed_; }
  // Whether the shards take no more pushes.
  bool closes_shards() const { return round_is_last_ || then_; }
  // What a shard may take to load the newest checkpoint.
  absl::Duration load_time() const { return load_time_; }

 private:
  CheckpointPolicy policy_;
  std::optional<Version> plan_start_;  // Empty if the job has no plan.
  bool saves_often_;
  bool read_only_;

  CheckpointSchedule schedule_;
  absl::Duration load_time_;
  bool last_owed_;
  bool round_is_last_ = false;
  std::optional<verdict::RollBack> then_;  // Follows the round in progress.
  bool shard_lost_ = false;                // Since the latest round began.
};

}  // namespace tensorkeep::master
