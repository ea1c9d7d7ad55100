#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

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

  // These need the mutex.
  void AddStatus(Scrape& scrape) const;
  void AddProgress(Scrape& scrape) const;
  void AddEvents(Scrape& scrape) const;

  mutable std::mutex mutex_;
  std::optional<master::ConditionType> state_;
  Version version_ = 0;
  std::map<launcher::Role, RoleHistory> roles_;
  std::optional<master::Progress> progress_;
  int64_t records_trained_ = 0;
  std::map<std::pair<std::string, bool>, int64_t> events_;  // By reason, and whether they warn.
  int64_t rollbacks_ = 0;
  int64_t checkpoints_committed_ = 0;
  int64_t checkpoints_failed_ = 0;
  std::optional<Checkpoint> checkpoint_;
};

}  // namespace tensorkeep::monitor
