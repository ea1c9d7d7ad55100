#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/store/store.h"
#include "master/state/job_status.h"
#include "tensorkeep/status.h"

// A job's status, as JSON in JOB/status.json.
namespace tensorkeep::master {

inline constexpr int32_t kStatusFormat = 1;

std::filesystem::path StatusPath(const checkpoint::CheckpointStore& store);

// One line: what `status --json` prints, and what the file holds.
std::string EncodeStatus(const JobStatus& status);
// `path` names the text in errors, which are as ReadStatus's.
absl::StatusOr<JobStatus> DecodeStatus(const std::string& text, const std::string& path);

// For the holder of the job lock. Readers see the old status or the new, but it is not synced:
// nothing that is needed to recover is in it.
absl::Status WriteStatus(const checkpoint::CheckpointStore& store, const JobStatus& status);

// The status as its master wrote it. Empty if there is none. FAILED_PRECONDITION for a newer
// format, and DATA_LOSS for damage.
absl::StatusOr<std::optional<JobStatus>> ReadStatus(const checkpoint::CheckpointStore& store);

}  // namespace tensorkeep::master
