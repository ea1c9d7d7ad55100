#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/stage.h"
#include "job/description.h"
#include "master/state/decisions.h"
#include "master/state/job_events.h"
#include "master/state/job_facts.h"
#include "master/state/job_shape.h"
#include "master/state/stages/all_reduce_group.h"
#include "master/state/stages/script.h"
#include "master/state/tasks/job_tasks.h"

namespace tensorkeep::master {

// Runs a user's script one stage at a time. The first worker to reach a stage declares it; the
// stage becomes a set of tasks, and ends with them. A worker that comes later is told how it ended.
//
// Throughout, `tasks` are those of the unfinished stage, and are empty between stages. A job that
// trains a built-in model has no stage, and no call here changes its tasks.
class StageRunner {
 public:
  explicit StageRunner(const JobShape& shape);

  // Forgets the stages that the shards have not done, and goes on with the unfinished one.
  void Resume(const ShardPositions& shards, std::optional<JobTasks>& tasks, Decisions& decisions);

  // Why a call cannot be served. A worker that is not `wanted` is on its way out.
  absl::Status Check(const StageCall& call, bool wanted, const JobFacts& job) const;
  // The task that the request would finish.
  std::optional<Task> ReportedTask(const StageRequest& request,
                                   const std::optional<JobTasks>& tasks) const;

  // Takes a checked request, and returns the task that it finishes, for the caller to pass on.
  std::optional<event::TaskFinished> Accept(const StageRequest& request,
                                            std::optional<JobTasks>& tasks, Decisions& decisions);
  // Puts the worker of an accepted request in line for a task, or gives it one to read ahead.
  void Supply(const StageRequest& request, Version barrier, int64_t workers, JobTasks& tasks) const;
  // Takes a checked request.
  void Join(const GroupRequest& request, std::optional<JobTasks>& tasks, Decisions& decisions);
  void Publish(const event::MetricsPublished& published, Decisions& decisions);
  void WorkerLeft(int32_t worker) { group_.Remove(worker); }
  // The script has come to its end.
  void EndRun() { script_.EndRun(); }

  // Ends the stage if its tasks are done, or else forms its group's next generation if that is due.
  void Advance(std::optional<JobTasks>& tasks, Decisions& decisions);
  // A task has been leased. Under all-reduce it is a whole step, which also gives the shards the
  // dense state if a checkpoint is `wanted` after it.
  void Leased(const JobTasks& tasks, bool wanted);
  // Removes and returns the members of the group that have kept the others waiting for too long.
  std::vector<int32_t> Pass(absl::Duration elapsed, const JobFacts& job);

  // For a checked call.
  absl::StatusOr<StageReply> ReplyTo(const StageCall& call,
                                     const std::optional<JobTasks>& tasks) const;
  GroupPlace ReplyTo(const GroupRequest& request) const;

  const Script& script() const { return script_; }
  // The highest version at which a stage has ended under this master.
  Version highest_version() const { return highest_version_; }
  bool all_reduces() const;
  // False while an all-reduce group is in a step, or has dense state that the shards lack.
  bool MayFreeze(const std::optional<JobTasks>& tasks) const;
  // Whether the shards cannot be saved, and no member of a group is left to change that.
  bool CanNeverFreeze(const std::optional<JobTasks>& tasks) const;
  // Whether the shards hold the whole model at a version that they have frozen.
  absl::Status CheckMaySave(Version version) const;

 private:
  // Declares the stage if it is new. True if it is unfinished.
  bool Reach(const StageCall& call, std::optional<JobTasks>& tasks, Decisions& decisions);
  void Begin(const TaskPosition& position, std::optional<JobTasks>& tasks);
  void Finish(std::optional<JobTasks>& tasks, Decisions& decisions);

  job::RestartPolicy policy_;
  Version saved_version_;  // Of the checkpoint that the shards started from.
  bool new_logs_;
  bool read_only_;

  Script script_;
  AllReduceGroup group_;
  Version reported_version_ = 0;  // The highest in the unfinished stage's reports.
  Version highest_version_ = 0;
  std::set<std::pair<std::string, int32_t>> published_;  // Runs and stages.
};

}  // namespace tensorkeep::master
