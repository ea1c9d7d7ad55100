#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"
#include "data/dataset.h"
#include "job/description.h"
#include "master/resume/job_record.h"
#include "master/resume/start.h"
#include "master/resume/stored_job.h"
#include "master/state/job_shape.h"
#include "master/workload.h"
#include "tensorkeep/status.h"

// Before a built-in model's first node starts: reads the checkpoint's record, and checks the data.
namespace tensorkeep::master {

// What scanning a job's data needs from its surroundings.
struct ScanContext {
  std::filesystem::path synthetic_dir;           // Where synthetic clicks are generated.
  std::function<data::ScanProgress()> progress;  // Called once for each scan. May be empty.
  // The user has not given the command again, so its folders and globs mean what they meant.
  bool replaces_master = false;
  std::function<void(const std::string&)> say;  // Needed with --follow.
};

struct PreparedRun {
  Start start = Start::kFresh;
  std::optional<StoredJob> origin;  // What the shards load, unless they start fresh.
  checkpoint::CheckpointPin pin;    // Holds an origin that lies in another directory.
  JobRecord record;
  Workload workload;
  StartingPoint point;
};

// For `train`, which holds the store's job lock.
absl::StatusOr<PreparedRun> PrepareRun(const checkpoint::CheckpointStore& store,
                                       const job::Description& job, const ScanContext& context);

struct PreparedScoring {
  PinnedJob origin;
  Workload workload;
  bool stored_data_changed = false;
};

// For `evaluate` and `predict`. Without evaluation data it reads the stored job's.
absl::StatusOr<PreparedScoring> PrepareScoring(const checkpoint::CheckpointStore& store,
                                               const job::Description& description,
                                               const ScanContext& context);

}  // namespace tensorkeep::master
