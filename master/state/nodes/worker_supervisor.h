#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "job/description.h"
#include "master/state/decisions.h"
#include "master/state/job_events.h"
#include "master/state/job_facts.h"
#include "master/state/job_shape.h"
#include "master/state/nodes/supervised_node.h"

namespace tensorkeep::master {

// Keeps a worker running for each rank. Every process gets a new id, so that nothing an earlier one
// says can be taken for its successor's.
class WorkerSupervisor {
 public:
  struct Exit {
    Departure departure;
    std::optional<int32_t> successor;
    bool was_last = false;  // The success policy waits for no other worker.
  };

  explicit WorkerSupervisor(const JobShape& shape);

  // Why the request cannot be met.
  absl::Status Check(const event::ScaleRequested& request, const JobFacts& job) const;
  // False if that is the target already.
  bool SetTarget(int32_t ranks, Decisions& decisions);
  // Adds or removes ranks to meet the target, and returns the workers that are no longer wanted.
  // The first call also adopts or ends the workers of an earlier master.
  std::vector<int32_t> Scale(Decisions& decisions);
  // No worker is replaced from now on, and how one ends makes no difference.
  void ReleaseAll();

  void Started(const event::NodeStarted& started, Decisions& decisions);
  void Heard(const event::WorkerHeard& heard);
  // The worker has said how its task went.
  void Reported(int32_t worker);
  // Kills a running worker and replaces it, as no failure.
  void Replace(int32_t worker, Decisions& decisions);
  // Empty unless the worker was running.
  std::optional<Exit> Exited(const launcher::NodeExit& exit, const JobFacts& job,
                             Decisions& decisions);
  // A successor that has to back off is launched by a later Pass.
  void LaunchIfDue(int32_t successor, Decisions& decisions);

  // Relaunches and kills workers, and gives up on the job if none can start.
  void Pass(absl::Duration elapsed, const JobFacts& job, Decisions& decisions);
  // Kills the workers that have been busy for too long without a break.
  void PassBusy(absl::Duration elapsed, absl::FunctionRef<bool(int32_t)> is_busy,
                Decisions& decisions);
  // For when the task that others wait for has lost its worker. If every worker is blocked or
  // pending, one has to make room for that task: it is replaced, or else returned, for the caller
  // to take its task away.
  std::optional<int32_t> MakeRoom(absl::FunctionRef<bool(int32_t)> is_blocked,
                                  Decisions& decisions);

  bool IsWanted(int32_t worker) const;
  // INVALID_ARGUMENT if no master of the job has given out this id.
  absl::Status CheckLaunched(int32_t worker) const;
  int32_t target() const { return target_; }
  int32_t ranks() const { return static_cast<int32_t>(ranks_.size()); }
  bool all_have_exited() const { return exited_ranks_ >= ranks(); }
  std::vector<int32_t> FinishedRanks() const;

  // Adds the workers and their counts to a status.
  void Describe(JobStatus& status) const;

 private:
  SupervisedNode* Find(int32_t worker);
  bool HoldsItsRank(const SupervisedNode& worker) const;
  void AddRank();
  int32_t RemoveRank(Decisions& decisions);

  job::RestartPolicy policy_;
  bool built_in_;                              // The workers run the tasks of the job's plan.
  std::optional<job::SuccessPolicy> success_;  // Set if they are commands of the user's.

  int32_t target_;
  std::map<int32_t, SupervisedNode> workers_;  // By id.
  std::vector<int32_t> ranks_;                 // The id of each rank's latest worker.
  int32_t exited_ranks_ = 0;                   // Whose worker has gone for good.
  int32_t next_id_ = 0;
  RoleCounts counts_;

  // What earlier masters left, until the first Scale. Another master may take over before that.
  std::vector<NodeStatus> past_workers_;             // By rank.
  std::map<int32_t, launcher::LaunchId> adoptable_;  // By id.
};

}  // namespace tensorkeep::master
