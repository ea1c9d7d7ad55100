#include "monitor/prometheus/job_series.h"

#include <absl/time/clock.h>

#include <algorithm>

namespace tensorkeep::monitor {
namespace {

// The restarts between two reports of one role's nodes. A worker comes back under a new id but in
// its rank's place, and one that is scaled away takes its restarts out of the status.
int64_t RestartsBetween(const std::vector<master::NodeStatus>& before,
                        const std::vector<master::NodeStatus>& now) {
  std::map<int32_t, int32_t> known;
  for (const master::NodeStatus& node : before) known[node.node.id] = node.restarts;
  int64_t restarts = 0;
  for (size_t place = 0; place < now.size(); ++place) {
    const master::NodeStatus& node = now[place];
    int32_t counted = 0;
    if (const auto same = known.find(node.node.id); same != known.end()) {
      counted = same->second;
    } else if (place < before.size() && before[place].restarts < node.restarts) {
      counted = before[place].restarts;
    }
    restarts += std::max(node.restarts - counted, 0);
  }
  return restarts;
}

// A new stage counts from 0 again, and after a rollback the count starts from the checkpoint's.
int64_t RecordsBetween(const std::optional<master::Progress>& before, const master::Progress& now) {
  const bool goes_on = before && before->stage == now.stage &&
                       before->resumed_records == now.resumed_records &&
                       before->training.done <= now.training.done;
  return std::max<int64_t>(
      now.training.done - (goes_on ? before->training.done : now.resumed_records), 0);
}

}  // namespace

void JobSeries::Report(const master::JobStatus& status) {
  const base::MutexLock lock(mutex_);
  state_ = status.state();
  version_ = status.version;
  promotions_ = status.promotions;
  move_ = status.move;
  following_ = status.following;
  for (const launcher::Role role : {launcher::Role::kMaster, launcher::Role::kShard,
                                    launcher::Role::kWorker, launcher::Role::kStandby}) {
    if (role == launcher::Role::kStandby && !status.counts.contains(role)) continue;
    RoleHistory& history = roles_[role];
    const auto found = status.counts.find(role);
    const master::RoleCounts counts =
        found != status.counts.end() ? found->second : master::RoleCounts();
    history.counts = {.active = counts.active,
                      .succeeded = std::max(counts.succeeded, history.counts.succeeded),
                      .failed = std::max(counts.failed, history.counts.failed)};
    std::vector<master::NodeStatus> nodes = status.nodes;
    std::erase_if(nodes, [role](const master::NodeStatus& node) { return node.node.role != role; });
    if (nodes.empty()) continue;  // They may be listed again, with the restarts they had.
    history.restarts += RestartsBetween(history.nodes, nodes);
    history.nodes = std::move(nodes);
  }
}

void JobSeries::Report(const master::Progress& progress) {
  const base::MutexLock lock(mutex_);
  records_trained_ += RecordsBetween(progress_, progress);
  progress_ = progress;
}

void JobSeries::Report(const master::StatusEvent& event) {
  const base::MutexLock lock(mutex_);
  std::pair kind(event.reason, event.warning);
  if (events_.size() >= kMaxEventKinds && !events_.contains(kind)) kind.first = "Other";
  ++events_[kind];
  if (event.reason == "RolledBack") ++rollbacks_;
  if (event.reason == "CheckpointCommitted") ++checkpoints_committed_;
  if (event.reason == "CheckpointFailed") ++checkpoints_failed_;
}

void JobSeries::ReportCheckpoint(Version version, absl::Time created) {
  const base::MutexLock lock(mutex_);
  checkpoint_ = {version, created};
}

void JobSeries::AddTo(Scrape& scrape) const {
  const base::MutexLock lock(mutex_);
  // A resumed job's counters go on from its past. Zeros before that would show as a burst.
  if (state_) AddStatus(scrape);
  AddStandbys(scrape);
  AddMove(scrape);
  AddFollowing(scrape);
  AddProgress(scrape);
  AddEvents(scrape);
  if (!checkpoint_) return;
  scrape.Gauge({"tensorkeep_job_checkpoint_version", "The newest permanent checkpoint's version."},
               checkpoint_->version);
  // Another machine's clock may have dated it.
  scrape.Gauge({"tensorkeep_job_checkpoint_age_seconds", "The newest permanent checkpoint's age."},
               std::max(absl::ToDoubleSeconds(absl::Now() - checkpoint_->created), 0.0));
}

void JobSeries::AddStatus(Scrape& scrape) const {
  for (const master::ConditionType state :
       {master::ConditionType::kCreated, master::ConditionType::kRunning,
        master::ConditionType::kRestarting, master::ConditionType::kSucceeded,
        master::ConditionType::kFailed, master::ConditionType::kSuspended}) {
    scrape.Gauge({"tensorkeep_job_state", "1 for the job's state, 0 for the others."},
                 state == state_, {{"state", master::ConditionName(state)}});
  }
  scrape.Gauge({"tensorkeep_job_version", "The job's version."}, version_);
  for (const auto& [role, history] : roles_) {
    const Scrape::Labels labels = {{"role", launcher::RoleName(role)}};
    scrape.Gauge({"tensorkeep_job_nodes_active", "Nodes that have been started and not ended."},
                 history.counts.active, labels);
    scrape.Counter({"tensorkeep_job_node_restarts_total", "Nodes that were started again."},
                   history.restarts, labels);
    scrape.Counter({"tensorkeep_job_node_failures_total", "Nodes that ended in failure."},
                   history.counts.failed, labels);
    scrape.Counter({"tensorkeep_job_node_successes_total", "Nodes that ended in success."},
                   history.counts.succeeded, labels);
  }
}

void JobSeries::AddStandbys(Scrape& scrape) const {
  const auto standbys = roles_.find(launcher::Role::kStandby);
  if (standbys == roles_.end()) return;
  scrape.Counter({"tensorkeep_job_promotions_total", "Standbys that have taken over."},
                 promotions_);
  for (const master::NodeStatus& node : standbys->second.nodes) {
    const Scrape::Labels labels = {{"shard", std::to_string(node.node.id)}};
    scrape.Gauge({"tensorkeep_job_standby_in_step", "1 if the shard's standby can take over."},
                 node.state == master::NodeState::kRunning, labels);
    if (!node.lag_bytes) continue;
    scrape.Gauge({"tensorkeep_job_standby_lag_bytes", "The log that the shard's standby lacks."},
                 *node.lag_bytes, labels);
  }
}

void JobSeries::AddMove(Scrape& scrape) const {
  if (!move_) return;
  scrape.Gauge({"tensorkeep_job_move_target_shards", "The shard count that the job is moving to."},
               move_->to);
  scrape.Gauge({"tensorkeep_job_move_progress_ratio", "The share of rows that have been moved."},
               static_cast<double>(move_->rows_moved) /
                   static_cast<double>(std::max<int64_t>(move_->rows, 1)));
}

void JobSeries::AddFollowing(Scrape& scrape) const {
  if (!following_) return;
  for (const auto& [state, count] :
       {std::pair("saved", following_->files_saved),
        std::pair("waiting", following_->files_waiting), std::pair("bad", following_->bad_files)}) {
    scrape.Gauge({"tensorkeep_job_followed_files", "The files that the job follows."}, count,
                 {{"state", state}});
  }
  for (const auto& [name, field] : metrics::kProgressiveMetrics) {
    const std::optional<double> value = following_->metrics.*field;
    if (!value) continue;
    scrape.Gauge(
        {"tensorkeep_job_progressive_metric", "Of the latest records, before training on them."},
        *value, {{"metric", name}});
  }
}

void JobSeries::AddProgress(Scrape& scrape) const {
  scrape.Counter({"tensorkeep_job_records_trained_total", "Records trained on under this master."},
                 records_trained_);
  if (!progress_) return;
  if (const master::RecordCount& training = progress_->training; training.total > 0) {
    scrape.Gauge({"tensorkeep_job_progress_ratio", "The share of training that is done."},
                 static_cast<double>(training.done) / static_cast<double>(training.total));
  }
  if (progress_->loss) {
    scrape.Gauge({"tensorkeep_job_loss", "The mean loss of the latest training records."},
                 *progress_->loss);
  }
}

void JobSeries::AddEvents(Scrape& scrape) const {
  // These counters are there from 0, so that an alert sees their first rise.
  scrape.Counter({"tensorkeep_job_rollbacks_total", "Returns to the last checkpoint."}, rollbacks_);
  scrape.Counter({"tensorkeep_job_checkpoints_committed_total", "Permanent checkpoints committed."},
                 checkpoints_committed_);
  scrape.Counter({"tensorkeep_job_checkpoints_failed_total", "Checkpoints or mirrors that failed."},
                 checkpoints_failed_);
  for (const auto& [kind, count] : events_) {
    scrape.Counter({"tensorkeep_job_events_total", "The job's events."}, count,
                   {{"reason", kind.first}, {"type", kind.second ? "Warning" : "Normal"}});
  }
}

}  // namespace tensorkeep::monitor
