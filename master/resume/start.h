#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/description.h"
#include "master/resume/job_record.h"
#include "master/resume/run_settings.h"
#include "master/resume/stored_job.h"
#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"

// How a run starts in a job directory that has a checkpoint. These are pure decisions, and each
// refusal shows what differs and what to do instead.
namespace tensorkeep::master {

enum class Start : uint8_t {
  kFresh,     // From first values.
  kWarm,      // From another job's weights.
  kResume,    // The stored run goes on.
  kFinished,  // The stored run is this one, and has ended.
  kNewRun,    // The next run, from where the stored one ended.
};

// The version at which a run that goes on from `saved` ends, unless others push as well. In async
// mode their pushes have moved the version too, so it is the run's own streams that are counted.
Version EndOfRun(const JobRecord& run, const checkpoint::Manifest& saved);
bool IsFinished(const JobRecord& run, const StoredJob& saved);

// How two runs differ in their settings and their data.
std::vector<Difference> Differences(const JobRecord& stored, const JobRecord& wanted);

// Fills in the settings that were left out.
absl::StatusOr<RunSettings> SettingsFor(const job::Run& request, const StoredJob& stored);

// Without `data`, as when it could not be read, only the settings are judged.
absl::StatusOr<Start> DecideStart(const job::Run& request, const RunSettings& settings,
                                  const std::optional<DataIdentity>& data, const StoredJob& stored);

// The settings for a first run that takes its weights, and any encoding, from `source`.
absl::StatusOr<RunSettings> WarmSettings(const job::GivenSettings& given, const StoredJob& source);

struct WarmStart {
  std::vector<std::string> copied;
  std::vector<std::string> mismatches;  // Each is "name: why".
};

WarmStart MatchTensors(std::span<const TensorSpec> wanted, const checkpoint::Manifest& source);

// What `cluster` stores with the checkpoints that follow `stored`.
absl::StatusOr<std::string> RecordForServing(const ClusterSettings& wanted,
                                             const StoredJob& stored);

}  // namespace tensorkeep::master
