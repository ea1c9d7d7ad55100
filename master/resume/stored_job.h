#pragma once

#include <optional>
#include <string>

#include "checkpoint/store/store.h"
#include "master/resume/job_record.h"
#include "tensorkeep/status.h"

// Finds the checkpoint that a command starts from. Damage is an error that names the file and the
// versions that are still good; an older version is never used in its place unasked.
namespace tensorkeep::master {

struct StoredJob {
  Version version() const { return manifest.version; }

  std::string job_dir;
  checkpoint::Manifest manifest;
  std::optional<JobRecord> record;  // None if only `cluster` has run there.
  bool stopped_early = false;       // The run that saved it has ended with it.
};

// For the holder of the job lock. Clears away unfinished and temporary checkpoints, and returns the
// newest of the rest, if any.
absl::StatusOr<std::optional<StoredJob>> RecoverJob(const checkpoint::CheckpointStore& store);

struct PinnedJob {
  StoredJob job;
  checkpoint::CheckpointPin pin;
};

// Writes nothing, and works while a master runs there. An empty `tag_or_number` asks for the newest
// permanent checkpoint.
absl::StatusOr<PinnedJob> PinJob(const checkpoint::CheckpointStore& store,
                                 const std::string& tag_or_number);

// Reads all of a checkpoint's files, to explain why shards could not load it.
absl::Status FindDamage(const StoredJob& job);

// How long shards may take to load the checkpoint before they count as stalled.
absl::Duration LoadTime(const checkpoint::Manifest& manifest);

}  // namespace tensorkeep::master
