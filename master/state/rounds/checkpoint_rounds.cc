#include "master/state/rounds/checkpoint_rounds.h"

#include <absl/strings/str_cat.h>

#include <string>

#include "core/errors.h"

namespace tensorkeep::master {

CheckpointRounds::CheckpointRounds(const JobShape& shape)
    : policy_(shape.checkpoints),
      plan_start_(shape.plan ? std::optional(shape.plan->VersionAfter(0)) : std::nullopt),
      saves_often_(shape.follows),
      read_only_(shape.recovery == ShardRecovery::kReload),
      schedule_(policy_, shape.start.version, shape.start.version),
      load_time_(shape.start.load_time),
      last_owed_(policy_.at_end) {}

void CheckpointRounds::Reconciled(Version version, bool evaluated) {
  // An earlier master may have died before it had finished the evaluation of this version.
  const bool evaluate_it = !evaluated && plan_start_ && version > *plan_start_ &&
                           policy_.eval_every > 0 && version % policy_.eval_every == 0;
  schedule_ = {policy_, schedule_.saved(), version, evaluate_it};
}

void CheckpointRounds::Pass(absl::Duration elapsed, Version earliest, const JobFacts& job) {
  if (job.phase == Phase::kTraining || job.phase == Phase::kServing) {
    schedule_.Pass(elapsed, earliest);
  }
}

void CheckpointRounds::Suggest(const JobFacts& job) {
  if (job.phase != Phase::kStarting && HasUnsavedWork(job)) schedule_.Suggest();
}

bool CheckpointRounds::Demand(const JobFacts& job) {
  if (job.phase == Phase::kStarting || read_only_ || !HasUnsavedWork(job)) return false;
  schedule_.Demand();
  return true;
}

std::optional<Round> CheckpointRounds::BeginIfDue(int64_t pending_evaluations, const JobFacts& job,
                                                  Decisions& decisions,
                                                  std::optional<verdict::RollBack> then) {
  if (job.phase == Phase::kStarting || job.phase > Phase::kSaving || schedule_.round()) {
    return std::nullopt;
  }
  std::optional<Round> round;
  if (!job.winding_down()) {
    round = schedule_.Due(job.version);
  } else if (last_owed_) {
    round = Round{.permanent = true};
  }
  if (!round || (round->evaluated && pending_evaluations >= kMaxPendingEvaluations)) {
    return std::nullopt;
  }
  round_is_last_ = job.winding_down();
  if (round_is_last_) last_owed_ = false;
  then_ = round->permanent && !round_is_last_ ? std::move(then) : std::nullopt;
  shard_lost_ = false;
  schedule_.Begin(*round);
  decisions.Do(action::TakeCheckpoint{.temporary = !round->permanent,
                                      .hold = round->evaluated,
                                      .last = closes_shards(),
                                      .early_stop = round_is_last_ && job.stopped_early});
  return round;
}

std::optional<CheckpointRounds::Committed> CheckpointRounds::Commit(
    const event::CheckpointCommitted& committed, const JobFacts& job, Decisions& decisions) {
  if (!schedule_.round()) return std::nullopt;
  const Round round = schedule_.End(committed.version);
  if (round.permanent) {
    load_time_ = committed.load_time;
    const auto note = saves_often_ ? &Decisions::NoteRoutine : &Decisions::Note;
    (decisions.*note)("CheckpointCommitted",
                      absl::StrCat("version ", committed.version, " is saved"));
  }
  if (!round_is_last_) {
    if (!committed.mirrored.ok()) {
      decisions.Warn("CheckpointFailed", std::string(committed.mirrored.message()));
    }
    if (then_ && !job.stopping()) decisions.End(*then_);
    return Committed{round};
  }
  if (!committed.mirrored.ok()) decisions.End(verdict::Fail{"JobFailed", committed.mirrored});
  // A relaunched shard takes updates again. Tasks can be repeated, but not what clients pushed.
  const bool pushes_left = !job.has_tasks && (committed.slots_pending || shard_lost_);
  // The job directory may be lost with its master, and the checkpoint with it.
  const bool logs_spent = committed.mirrored.ok() && !committed.tensors_pending && !pushes_left;
  return Committed{round, /*last=*/true, logs_spent};
}

bool CheckpointRounds::Abandon(const absl::Status& error, const JobFacts& job,
                               Decisions& decisions) {
  if (!schedule_.round()) return false;
  // Training that cannot be saved is not worth going on with, unless all that was missing is a
  // moment at which the shards agree. A serving job goes on for its clients' sake.
  const bool may_pass = !plan_start_ || absl::IsAborted(error);
  // Tasks can be repeated, so a job that is interrupted can resume without its last checkpoint.
  const bool needed = round_is_last_ && !(job.has_tasks && job.interrupted());
  if (needed || !may_pass) {
    decisions.End(verdict::Fail{IsDiverged(error) ? "Diverged" : "JobFailed", error});
    return false;
  }
  schedule_.Abandon(job.version);
  then_.reset();
  decisions.Warn("CheckpointFailed", std::string(error.message()));
  return true;
}

bool CheckpointRounds::Holds(Version version) const {
  return (schedule_.round() && !schedule_.writing()) || schedule_.Wants(version);
}

// Without a plan the shards may hold more than their version tells: slots, or declarations.
bool CheckpointRounds::HasUnsavedWork(const JobFacts& job) const {
  return !plan_start_ || job.highest_version > schedule_.saved();
}

}  // namespace tensorkeep::master
