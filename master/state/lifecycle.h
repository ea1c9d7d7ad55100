#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "master/state/decisions.h"
#include "master/state/job_events.h"
#include "master/state/job_facts.h"
#include "master/state/job_shape.h"

namespace tensorkeep::master {

// Takes an incarnation of a job through its phases to its end, and records the outcome.
class Lifecycle {
 public:
  explicit Lifecycle(const JobShape& shape);

  Phase phase() const { return phase_; }
  Stop stop() const { return stop_; }
  const JobOutcome& outcome() const { return outcome_; }

  // The shards hold `version`, and the work begins.
  void Start(Version version);
  // Phases only move forward. Only ComputeDigest, Succeed and End go beyond kSaving.
  void Enter(Phase phase) { phase_ = phase; }

  // Returns whether the job begins to stop now, and so has to save its work. It does not if it is
  // stopping already, has yet to start, or is about to succeed.
  bool BeginStop(Stop stop, Decisions& decisions);

  // Has the model checked for divergence, once, if the job does that and training is over.
  void CheckModelIfDue(Decisions& decisions);
  void ModelChecked(const absl::Status& result, Decisions& decisions);
  // A model that has diverged must not become the one that `serve` and `--continue` pick up, so no
  // checkpoint begins while this holds.
  bool awaits_model_check() const;

  // `logs_spent`: the shards' logs hold nothing that is needed beyond that checkpoint.
  void RecordCheckpoint(Version version, bool logs_spent);
  void RecordEvaluation(const Evaluation& evaluation);
  void RecordEarlyStopping(std::optional<Evaluation> best, bool stopped);

  void ComputeDigest(ReadAt at, Decisions& decisions);
  // Without a `version`, the job ends at that of its last checkpoint.
  void Succeed(std::string digest, std::optional<Version> version, int64_t records,
               Decisions& decisions);
  // Carries a verdict out. `reached` is the highest version of this incarnation.
  void End(const Verdict& verdict, Version reached, Decisions& decisions);

  // The rollbacks since the job last got further than ever before.
  int32_t RollbacksAt(Version reached) const;
  // Once the job has ended, shows the nodes as they will be when they have gone.
  void Describe(JobStatus& status) const;

 private:
  enum class ModelCheck : uint8_t { kOwed, kRunning, kOver };

  void Fail(const verdict::Fail& failure, Decisions& decisions);
  void RollBack(const verdict::RollBack& rollback, Version reached, Decisions& decisions);
  void EndStopped(Decisions& decisions);

  bool has_plan_;
  bool only_serves_;
  bool resumable_;
  std::string resuming_command_;
  int32_t max_rollbacks_;
  Version past_highest_version_;
  int32_t past_rollbacks_;
  std::vector<Evaluation> past_evaluations_;

  Phase phase_ = Phase::kStarting;
  Stop stop_ = Stop::kNone;
  ModelCheck model_check_;
  bool rollback_counts_ = false;
  JobOutcome outcome_;
};

}  // namespace tensorkeep::master
