#include "master/state/nodes/worker_supervisor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "job/description.h"

namespace tensorkeep::master {
namespace {

// Well within the time that a script's blocked call waits.
constexpr absl::Duration kPendingWhileOthersWait = absl::Seconds(90);

}  // namespace

WorkerSupervisor::WorkerSupervisor(const JobShape& shape)
    : policy_(shape.restarts),
      built_in_(shape.plan.has_value()),
      success_(shape.success),
      target_(shape.past.workers),
      counts_(shape.past.status.CountsOf(launcher::Role::kWorker)) {
  for (const NodeStatus& earlier : shape.past.status.nodes) {
    if (earlier.node.role != launcher::Role::kWorker) continue;
    next_id_ = std::max(next_id_, earlier.node.id + 1);
    past_workers_.push_back({.node = earlier.node, .restarts = earlier.restarts});
  }
  // The status may lag behind what was launched.
  for (const auto& found : shape.survivors) {
    if (found.node.role != launcher::Role::kWorker) continue;
    next_id_ = std::max(next_id_, found.node.id + 1);
    if (found.adoptable) adoptable_[found.node.id] = found.launch;
  }
}

absl::Status WorkerSupervisor::Check(const event::ScaleRequested& request,
                                     const JobFacts& job) const {
  if (!built_in_ && !success_) {
    return absl::FailedPreconditionError("`cluster` launches no workers; start your own");
  }
  if (request.workers < 1 || request.workers > job::kMaxWorkers) {
    return absl::InvalidArgumentError(
        absl::StrCat("a job has 1 to ", job::kMaxWorkers, " workers, not ", request.workers));
  }
  if (job.phase < Phase::kSaving && !job.stopping()) return absl::OkStatus();
  return absl::FailedPreconditionError("the job is ending, and needs no more workers");
}

bool WorkerSupervisor::SetTarget(int32_t ranks, Decisions& decisions) {
  if (ranks == target_) return false;
  decisions.Note("Scaled", absl::StrCat("from ", target_, " to ", ranks, " workers"));
  target_ = ranks;
  return true;
}

std::vector<int32_t> WorkerSupervisor::Scale(Decisions& decisions) {
  std::vector<int32_t> unwanted;
  while (ranks() > target_) unwanted.push_back(RemoveRank(decisions));
  const int32_t first_new = ranks();
  while (ranks() < target_) AddRank();
  for (int32_t rank = first_new; rank < target_; ++rank) LaunchIfDue(ranks_[rank], decisions);

  for (const auto& [worker, node] : adoptable_ | std::views::reverse) {
    decisions.Do(action::EndNode{{launcher::Role::kWorker, worker}, /*by_force=*/true});
  }
  adoptable_.clear();
  past_workers_.clear();
  return unwanted;
}

void WorkerSupervisor::AddRank() {
  const int32_t rank = ranks();
  // A rank goes to the latest worker that had it.
  const auto adopted =
      std::find_if(adoptable_.rbegin(), adoptable_.rend(),
                   [rank](const auto& found) { return found.second.rank == rank; });
  int32_t launch = rank < std::ssize(past_workers_) ? past_workers_[rank].restarts + 1 : 0;
  if (adopted != adoptable_.rend()) launch = adopted->second.number;
  const int32_t id = adopted != adoptable_.rend() ? adopted->first : next_id_++;
  adoptable_.erase(id);
  ranks_.push_back(id);
  workers_.emplace(id, SupervisedNode(policy_, {launcher::Role::kWorker, id}, launch, rank,
                                      success_.has_value()));
}

int32_t WorkerSupervisor::RemoveRank(Decisions& decisions) {
  const int32_t id = ranks_.back();
  ranks_.pop_back();
  SupervisedNode& worker = workers_.at(id);
  if (!worker.running()) {
    if (worker.exited()) --exited_ranks_;
    workers_.erase(id);
  } else if (success_ || worker.pending_for()) {
    worker.End(SupervisedNode::Notice::kUnwanted, /*by_force=*/false, decisions);
  } else {
    worker.GiveNotice(SupervisedNode::Notice::kUnwanted);  // It stops when it next asks for a task.
  }
  return id;
}

void WorkerSupervisor::ReleaseAll() {
  for (auto& [id, worker] : workers_) worker.GiveNotice(SupervisedNode::Notice::kUnwanted);
}

void WorkerSupervisor::Started(const event::NodeStarted& started, Decisions& decisions) {
  if (SupervisedNode* worker = Find(started.info.node.id)) worker->Started(started, decisions);
}

void WorkerSupervisor::Heard(const event::WorkerHeard& heard) {
  if (SupervisedNode* worker = Find(heard.worker)) worker->HeardWorker(heard.leaving);
}

void WorkerSupervisor::Reported(int32_t worker) {
  if (SupervisedNode* node = Find(worker)) node->Reported();
}

void WorkerSupervisor::Replace(int32_t worker, Decisions& decisions) {
  workers_.at(worker).End(SupervisedNode::Notice::kReplaced, /*by_force=*/true, decisions);
}

std::optional<WorkerSupervisor::Exit> WorkerSupervisor::Exited(const launcher::NodeExit& exit,
                                                               const JobFacts& job,
                                                               Decisions& decisions) {
  SupervisedNode* const worker = Find(exit.node.id);
  if (worker == nullptr || !worker->running()) return std::nullopt;
  Exit result = {worker->Exited(exit, job, counts_, decisions)};
  const Departure::Kind kind = result.departure.kind;
  const bool chief_succeeded = success_ == job::SuccessPolicy::kChief &&
                               kind == Departure::Kind::kSucceeded && worker->rank() == 0;
  if (kind == Departure::Kind::kReplaced) {
    const int32_t id = ranks_[worker->rank()] = next_id_++;
    workers_.emplace(id, worker->Successor(id, result.departure));
    result.successor = id;
  }
  if (HoldsItsRank(*worker)) {
    ++exited_ranks_;
  } else {
    workers_.erase(exit.node.id);
  }
  result.was_last = kind < Departure::Kind::kReplaced && (chief_succeeded || all_have_exited());
  return result;
}

void WorkerSupervisor::LaunchIfDue(int32_t successor, Decisions& decisions) {
  workers_.at(successor).LaunchIfDue(ranks(), decisions);
}

void WorkerSupervisor::Pass(absl::Duration elapsed, const JobFacts& job, Decisions& decisions) {
  // Any worker can do another's tasks, so the job needs no more than one.
  bool none_runs = true;
  for (auto& [id, worker] : workers_) {
    worker.Pass(elapsed, /*may_idle=*/!built_in_, decisions);
    worker.LaunchIfDue(ranks(), decisions);
    none_runs &= worker.exited() || worker.IsStranded(/*needed=*/true, job);
  }
  for (const auto& [id, worker] : workers_) {
    if (worker.IsStranded(/*needed=*/none_runs, job)) decisions.End(worker.StrandedVerdict(job));
  }
}

void WorkerSupervisor::PassBusy(absl::Duration elapsed, absl::FunctionRef<bool(int32_t)> is_busy,
                                Decisions& decisions) {
  for (auto& [id, worker] : workers_) {
    worker.PassBusy(elapsed, worker.serves() && is_busy(id), decisions);
  }
}

std::optional<int32_t> WorkerSupervisor::MakeRoom(absl::FunctionRef<bool(int32_t)> is_blocked,
                                                  Decisions& decisions) {
  std::optional<int32_t> blocked;
  std::optional<absl::Duration> least_pending;
  for (const int32_t id : ranks_) {
    const SupervisedNode& worker = workers_.at(id);
    if (const std::optional<absl::Duration> pending = worker.pending_for()) {
      least_pending = std::min(least_pending.value_or(*pending), *pending);
    } else if (worker.wanted() && is_blocked(id)) {
      blocked = id;
    } else if (!worker.exited()) {
      return std::nullopt;
    }
  }
  // A built-in worker hears with its next heartbeat that its task has gone.
  if (!blocked || (least_pending && built_in_)) return blocked;
  if (!least_pending || *least_pending >= kPendingWhileOthersWait) Replace(*blocked, decisions);
  return std::nullopt;
}

bool WorkerSupervisor::IsWanted(int32_t worker) const {
  const auto found = workers_.find(worker);
  return found != workers_.end() && found->second.wanted();
}

absl::Status WorkerSupervisor::CheckLaunched(int32_t worker) const {
  if (worker >= 0 && worker < next_id_) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("this job has launched no worker ", worker));
}

std::vector<int32_t> WorkerSupervisor::FinishedRanks() const {
  std::vector<int32_t> finished;
  for (int32_t rank = 0; rank < ranks(); ++rank) {
    if (workers_.at(ranks_[rank]).succeeded()) finished.push_back(rank);
  }
  return finished;
}

void WorkerSupervisor::Describe(JobStatus& status) const {
  status.nodes.insert(status.nodes.end(), past_workers_.begin(), past_workers_.end());
  for (const int32_t id : ranks_) status.nodes.push_back(workers_.at(id).Describe());
  int64_t running = 0;
  for (const auto& [id, worker] : workers_) {
    // One that was scaled away is listed while it finishes its last task.
    if (!HoldsItsRank(worker)) status.nodes.push_back(worker.Describe());
    if (worker.running()) ++running;
  }
  status.counts[launcher::Role::kWorker] = {running, counts_.succeeded, counts_.failed};
}

SupervisedNode* WorkerSupervisor::Find(int32_t worker) {
  const auto found = workers_.find(worker);
  return found == workers_.end() ? nullptr : &found->second;
}

bool WorkerSupervisor::HoldsItsRank(const SupervisedNode& worker) const {
  return worker.rank() < ranks() && ranks_[worker.rank()] == worker.id().id;
}

}  // namespace tensorkeep::master
