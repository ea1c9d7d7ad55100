#pragma once

#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <filesystem>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "checkpoint/store/store.h"
#include "master/state/job_status.h"
#include "master/state/progress.h"
#include "monitor/page/curves.h"
#include "monitor/page/recent_checkpoints.h"
#include "monitor/page_server.h"

namespace tensorkeep::monitor {

// What a master shows of its job in a browser: a document at "/", which polls "/page.json". Its
// size does not grow with the job's age. Thread-safe.
class StatusPage {
 public:
  // `name` may be empty.
  StatusPage(std::string name, const checkpoint::CheckpointStore& store);

  // For a server that does not outlive this.
  Pages pages();

  // Shows the curves that the job's directory has, while the shards recover.
  void Preview();
  // The shards hold `version`, at first or after a rollback. The loss and the metrics are now those
  // that the directory has up to there.
  void StartFrom(Version version);

  void Report(const master::JobStatus& status, absl::Time now = absl::Now());
  void Report(const master::Progress& progress);
  void Report(const metrics::MetricsEntry& entry);

  // After the last report. If a browser is polling, waits a moment for it to ask once more.
  void ShowTheEnd();

 private:
  // All that the driver's thread reports.
  struct Reports {
    master::JobStatus status;
    std::optional<master::Progress> progress;  // Empty until the shards have first been ready.
    ModelCurves model;
    Throughput throughput;
  };

  // Notes that a browser has asked, and returns what to show it.
  Reports NoteAsked(absl::Time now);
  std::string RenderData();

  const std::string name_;
  const std::filesystem::path job_dir_;
  RecentCheckpoints checkpoints_;

  base::Mutex mutex_;
  Reports reports_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_asked_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  base::CondVar asked_;
};

}  // namespace tensorkeep::monitor
