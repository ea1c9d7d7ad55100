#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"
#include "data/dataset.h"
#include "master/resume/job_record.h"
#include "master/resume/resumption.h"
#include "master/resume/stored_job.h"
#include "master/state/job_shape.h"
#include "master/workload.h"
#include "tensorkeep/status.h"

// All that comes before a job's first node: it reads the checkpoint's record and checks the data.
namespace tensorkeep::master {

struct DataSources {
  std::vector<std::string> training;  // Empty: synthetic clicks, for evaluation too.
  std::vector<std::string> evaluation;
  std::filesystem::path synthetic_dir;           // Where those are generated.
  std::function<data::ScanProgress()> progress;  // Makes one for each scan. May be empty.
};

struct PreparedRun {
  Start start = Start::kFresh;
  std::optional<StoredJob> origin;  // What the shards load, unless they start fresh.
  checkpoint::CheckpointPin pin;    // On an origin in another directory.
  JobRecord record;
  Workload workload;
  StartingPoint point;
};

// For `train`, which holds the store's job lock.
absl::StatusOr<PreparedRun> PrepareRun(const checkpoint::CheckpointStore& store,
                                       const RunRequest& request, const DataSources& sources);

struct PreparedScoring {
  PinnedJob origin;
  Workload workload;
  bool stored_data_changed = false;
};

// For `evaluate` and `predict`. Without evaluation sources it reads those of the job.
absl::StatusOr<PreparedScoring> PrepareScoring(const checkpoint::CheckpointStore& store,
                                               const std::string& tag_or_number, bool predict,
                                               const DataSources& sources);

}  // namespace tensorkeep::master
