#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "checkpoint/store/store.h"
#include "core/read_options.h"
#include "master/feed/intake.h"
#include "master/feed/ledger.h"
#include "master/feed/open_portions.h"
#include "master/feed/script_inspector.h"
#include "master/service/shared_job_state.h"
#include "master/workload.h"
#include "metrics/recent_metrics.h"

namespace tensorkeep::master {

// The records of one task. They never span files.
struct Window {
  std::optional<PortionSource> source;  // Empty if there are no records.
  std::string encoding;                 // For a built-in model.
  int64_t first_record = 0;             // Within the file.
  int64_t records = 0;                  // Minibatches past these are empty.
};

// Supplies an endless plan with files as they are completed (docs/design/following.md). It serves
// one incarnation, on a thread of its own, from when the job has such a plan. Thread-safe.
class Feed {
 public:
  static constexpr absl::Duration kPauseAfterMiss = absl::Milliseconds(200);

  // Without a workload, a script reads the files.
  Feed(const job::Data& data, const std::optional<Workload>& workload,
       checkpoint::CheckpointStore store, bool new_logs, SharedJobState& job);

  // UNAVAILABLE while that cannot be told: ask again after kPauseAfterMiss.
  absl::StatusOr<Window> Find(int64_t first_batch, int64_t batch_count);
  // A worker has failed, perhaps for a file that has changed.
  void Doubt() { open_.Doubt(); }
  // As RecentMetrics::Add.
  void AddScores(std::span<const float> triples);
  ScriptInspector& script_inspector() { return script_inspector_; }

  // Gives a manifest its copy of the ledger, and a built-in model's latest encoding.
  absl::Status Amend(checkpoint::Manifest& manifest) const;

  void Stop() { thread_ = std::jthread(); }

 private:
  void Run(const std::stop_token& stop);
  absl::Status Begin(const FeedPosition& position);
  // Returns whether more can be done at once.
  absl::StatusOr<bool> Advance(const FeedPosition& position, const std::stop_token& stop);
  absl::Status Store(Ledger ledger);
  void Report(const Ledger& ledger, std::optional<int64_t> resumed_records = std::nullopt);
  void Tell(bool warning, const char* reason, std::string message);
  std::shared_ptr<const Ledger> ledger() const;

  const checkpoint::CheckpointStore store_;
  const bool new_logs_;
  const std::string first_encoding_;
  const uint64_t setup_;
  SharedJobState& job_;
  ScriptInspector script_inspector_;
  OpenPortions open_;

  // Only the thread uses these.
  Intake intake_;
  absl::Status trouble_;  // As last told.

  mutable base::Mutex mutex_;
  std::shared_ptr<const Ledger> ledger_ ABSL_GUARDED_BY(mutex_);  // As stored. Null at first.
  std::shared_ptr<const std::string> ledger_text_ ABSL_GUARDED_BY(mutex_);
  metrics::RecentMetrics scores_ ABSL_GUARDED_BY(mutex_);
  std::optional<metrics::ProgressiveMetrics> metrics_ ABSL_GUARDED_BY(mutex_);  // If up to date.

  std::stop_source stop_;
  std::jthread thread_;
};

}  // namespace tensorkeep::master
