#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "metrics/accumulator.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::metrics {

class EntryFile;
struct MetricsEntry;

// A job's history of evaluations and training loss, in JOB/metrics.jsonl and, for TensorBoard,
// under JOB/tensorboard/. Each entry is written at once, so it survives the process's death. Only
// the job's master may open it. For one thread at a time.
class MetricsLog {
 public:
  // Keeps the entries up to the `resumed` version, and none for a job that starts afresh. Drops
  // lines that are torn or damaged.
  static absl::StatusOr<std::unique_ptr<MetricsLog>> Open(const std::filesystem::path& job_dir,
                                                          std::optional<Version> resumed,
                                                          absl::Time now = absl::Now());
  // Passes on the entries up to the `last` version, oldest first. Changes nothing, so anyone may.
  static absl::Status Read(const std::filesystem::path& job_dir, Version last,
                           absl::FunctionRef<void(const MetricsEntry&)> take);
  MetricsLog(const MetricsLog&) = delete;
  MetricsLog& operator=(const MetricsLog&) = delete;
  ~MetricsLog();

  // `records` counts those trained on up to `version`. An error names the file and leaves no part
  // of a line, so the job may go on.
  absl::Status AddEvaluation(Version version, int64_t records, const Metrics& metrics,
                             absl::Time now = absl::Now());
  absl::Status AddLoss(Version version, int64_t records, double loss, absl::Time now = absl::Now());

  // The version's latest evaluation, from this run or an earlier one.
  std::optional<Metrics> FindEvaluation(Version version) const;

 private:
  MetricsLog();

  absl::Status Add(const MetricsEntry& entry);

  std::unique_ptr<EntryFile> lines_;
  std::unique_ptr<EntryFile> events_;
  std::map<Version, Metrics> evaluations_;
};

}  // namespace tensorkeep::metrics
