#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "master/state/job_status.h"
#include "master/state/progress.h"
#include "monitor/prometheus/scrape.h"

namespace tensorkeep::monitor {

// The master's series. Its reports describe the present, and this keeps what makes counters of them
// that never fall. Thread-safe.
class JobSeries {
 public:
  // Further pairs of a reason and a type count under the reason "Other".
  static constexpr size_t kMaxEventKinds = 64;

  void Report(const master::JobStatus& status);
  void Report(const master::Progress& progress);
  void Report(const master::StatusEvent& event);
  void ReportCheckpoint(Version version, absl::Time created);

  void AddTo(Scrape& scrape) const;

 private:
  struct RoleHistory {
    master::RoleCounts counts;
    int64_t restarts = 0;
    std::vector<master::NodeStatus> nodes;  // As last reported.
  };

  struct Checkpoint {
    Version version;
    absl::Time created;
  };

  void AddStatus(Scrape& scrape) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddStandbys(Scrape& scrape) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddMove(Scrape& scrape) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddFollowing(Scrape& scrape) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddProgress(Scrape& scrape) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddEvents(Scrape& scrape) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable base::Mutex mutex_;
  std::optional<master::ConditionType> state_ ABSL_GUARDED_BY(mutex_);
  int64_t promotions_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<master::MoveStatus> move_ ABSL_GUARDED_BY(mutex_);
  std::optional<master::FeedStatus> following_ ABSL_GUARDED_BY(mutex_);
  Version version_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<launcher::Role, RoleHistory> roles_ ABSL_GUARDED_BY(mutex_);
  std::optional<master::Progress> progress_ ABSL_GUARDED_BY(mutex_);
  int64_t records_trained_ ABSL_GUARDED_BY(mutex_) = 0;
  // By reason, and whether they warn.
  std::map<std::pair<std::string, bool>, int64_t> events_ ABSL_GUARDED_BY(mutex_);
  int64_t rollbacks_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t checkpoints_committed_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t checkpoints_failed_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<Checkpoint> checkpoint_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::monitor
