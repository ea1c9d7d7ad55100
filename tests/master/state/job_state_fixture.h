#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "job/description.h"
#include "master/state/job_state.h"

// For playing a job's nodes against its JobState.
namespace tensorkeep::master {

inline launcher::NodeId ShardNode(int32_t id) { return {launcher::Role::kShard, id}; }
inline launcher::NodeId WorkerNode(int32_t id) { return {launcher::Role::kWorker, id}; }

template <class Kind>
std::vector<Kind> Only(const Actions& actions) {
  std::vector<Kind> found;
  for (const Action& action : actions) {
    if (const auto* wanted = std::get_if<Kind>(&action)) found.push_back(*wanted);
  }
  return found;
}

template <class Kind>
std::vector<launcher::NodeId> NodesOf(const Actions& actions) {
  std::vector<launcher::NodeId> nodes;
  for (const Kind& action : Only<Kind>(actions)) nodes.push_back(action.node);
  return nodes;
}

inline std::vector<launcher::NodeId> Starts(const Actions& actions) {
  return NodesOf<action::StartNode>(actions);
}
inline std::vector<launcher::NodeId> Ends(const Actions& actions) {
  return NodesOf<action::EndNode>(actions);
}

// Two shards and no tasks. Nodes need send no heartbeats.
inline JobShape Serving() {
  return {.shards = 2, .restarts = {.heartbeat_timeout = absl::InfiniteDuration()}};
}

// Each training task and each evaluation task counts as one record. A step has two minibatches.
inline JobShape Shape(Mode mode, int64_t minibatches, int64_t evaluation_tasks,
                      int32_t workers = 2) {
  const Schedule schedule = {.batch_size = 1, .batches_per_step = 2, .epochs = 1};
  JobShape shape = Serving();
  shape.plan = TaskPlan(mode, schedule, minibatches, evaluation_tasks * kEvaluationBatchSize);
  shape.past.workers = workers;
  return shape;
}

// Also plays the launcher's answer to each StartNode.
inline Actions Play(JobState& job, const Event& event) {
  Actions actions = job.Handle(event);
  for (const action::StartNode& start : Only<action::StartNode>(actions)) {
    job.Handle(event::NodeStarted{{start.node}, start.launch});
  }
  return actions;
}

inline JobState Loading(const JobShape& shape) {
  JobState job(shape);
  Play(job, event::Created{});
  return job;
}

inline JobState Started(const JobShape& shape, const event::Reconciled& reconciled = {}) {
  JobState job(shape);
  for (const action::StartNode& start : Only<action::StartNode>(Play(job, event::Created{}))) {
    job.Handle(event::ShardRegistered{{start.node.id, start.launch}, reconciled.version});
  }
  Play(job, reconciled);
  return job;
}

inline Actions Pass(JobState& job, absl::Duration elapsed) {
  return Play(job, event::TimePassed{elapsed});
}

inline Actions Kill(JobState& job, launcher::NodeId node) {
  return Play(job, event::NodeExited{{.node = node, .signal = SIGKILL}});
}

inline Actions Exit(JobState& job, launcher::NodeId node, int code = 0) {
  return Play(job, event::NodeExited{{node, code}});
}

inline std::optional<TaskId> Ask(JobState& job, int32_t worker) {
  job.Handle(event::TaskWanted{worker});
  return job.TaskOf(worker);
}

inline event::TaskFinished Report(int32_t worker, TaskId task) {
  event::TaskFinished finished = {.worker = worker, .task = task, .records = 1, .loss_sum = 0.5};
  if (task.kind == TaskKind::kEvaluation) finished.metrics.emplace(Objective::kBinary).Add(0.9, 1);
  return finished;
}

inline Actions RunOneTask(JobState& job, int32_t worker) {
  return job.Handle(Report(worker, Ask(job, worker).value()));
}

inline TaskId Training(int64_t index) { return {TaskKind::kTraining, index}; }

inline TaskId Scoring(Version version, int64_t index) {
  return {TaskKind::kEvaluation, index, version};
}

inline constexpr absl::Duration kSilence = job::RestartPolicy().heartbeat_timeout;
inline constexpr absl::Duration kTaskTimeout = job::RestartPolicy().task_timeout;
inline constexpr absl::Duration kAnyBackOff = absl::Seconds(5);

inline JobShape Watched(JobShape shape) {
  shape.restarts.heartbeat_timeout = kSilence;
  return shape;
}

inline JobShape Allowing(int32_t restarts, JobShape shape) {
  shape.restarts.max_restarts = restarts;
  return shape;
}

inline JobShape WithoutLogs(JobShape shape) {
  shape.recovery = ShardRecovery::kRollBack;
  return shape;
}

inline JobShape Resumable(JobShape shape) {
  shape.checkpoints = {.at_end = true, .resumable = true};
  return shape;
}

inline void KillAndRelaunch(JobState& job, launcher::NodeId node) {
  Kill(job, node);
  Pass(job, kAnyBackOff);
}

// Of the last condition.
inline std::string Reason(const JobState& job) { return job.status().conditions.back().reason; }

// For the tests of one part alone: its verdict, if that is of this kind.
template <class Kind>
std::optional<Kind> VerdictOf(const Decisions& decisions) {
  const Kind* const found =
      decisions.verdict() ? std::get_if<Kind>(&*decisions.verdict()) : nullptr;
  return found == nullptr ? std::nullopt : std::optional(*found);
}

inline constexpr JobFacts kWhileTraining = {.phase = Phase::kTraining, .has_tasks = true};
inline constexpr JobFacts kWhileServing = {.phase = Phase::kServing};

}  // namespace tensorkeep::master
