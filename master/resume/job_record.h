#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/encode/encoding.h"
#include "master/resume/run_settings.h"
#include "master/state/tasks/task_plan.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

// Which records a run read. They stay the same data when their files are moved or split.
struct DataIdentity {
  bool SameAs(const DataIdentity& other) const {
    return records == other.records && fingerprint == other.fingerprint;
  }

  std::vector<std::string> files;
  bool synthetic = false;
  int64_t records = 0;
  uint64_t fingerprint = 0;
  bool followed = false;  // `files` are the patterns of --follow, and there are 0 records.
};

// What `train` keeps in each checkpoint, so that a later command needs nothing else.
// proto/job_record.proto describes the fields.
struct JobRecord {
  Schedule schedule() const {
    return {.batch_size = settings.batch_size,
            .batches_per_step = settings.batches_per_step,
            .epochs = settings.epochs,
            .seed = settings.seed,
            .run = run,
            .first_version = first_version,
            .endless = training_data.followed};
  }

  uint32_t run = 1;
  Version first_version = 0;
  Version last_version = 0;
  bool served = false;
  RunSettings settings;
  std::string init_from;
  DataIdentity training_data;
  std::optional<DataIdentity> evaluation_data;
  data::Encoding encoding;
  bool failed = false;
};

absl::StatusOr<std::string> EncodeJobRecord(const JobRecord& record);

// FAILED_PRECONDITION for a newer format, and DATA_LOSS for any damage.
absl::StatusOr<JobRecord> DecodeJobRecord(const std::string& text);

}  // namespace tensorkeep::master
