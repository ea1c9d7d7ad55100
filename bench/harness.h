#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "launcher/child_process.h"
#include "tensorkeep/client.h"
#include "tensorkeep/status.h"

// What benchmarks of real processes share.
namespace tensorkeep::bench {

// Beside the running program.
std::filesystem::path SiblingProgram(const std::string& name);

// A running `tensorkeep cluster`, in a temporary job directory.
class Cluster {
 public:
  static absl::StatusOr<std::unique_ptr<Cluster>> Start(std::vector<std::string> flags);
  ~Cluster();

  // SIGKILL, so that no last checkpoint is taken.
  void Kill();
  // SIGKILL, for the master to relaunch it. Returns once the process has gone.
  absl::Status KillShard(int32_t shard);
  // Resumes from the job directory, and returns once the shards serve.
  absl::Status Launch();

  const std::string& address() const { return address_; }
  std::filesystem::path job_dir() const { return folder_ / "job"; }

  // Starts "VmHWM" again from the present size.
  void ResetPeakMemory() const;

  // The sum over the shards of a line of /proc/PID/status, such as "VmRSS".
  size_t ShardBytes(const std::string& field) const;
  // The CPU time that the shards and this process have used.
  double CpuSeconds() const;

 private:
  std::filesystem::path folder_;
  std::vector<std::string> arguments_;
  std::unique_ptr<launcher::ChildProcess> master_;
  std::string address_;
  std::vector<int> shard_pids_;
};

// Assigns zeros to rows [first, first + count) of the standard table.
absl::Status FillRows(Client& client, const Tensor& table, size_t first, size_t count);

// Runs a program that prints {"floor_ms": ...}.
absl::StatusOr<double> MeasureFloorMs(const std::filesystem::path& program);

// The CPU time that a hypervisor has given to other machines while this one wanted it.
double StolenSeconds();

double Median(std::vector<double> values);

}  // namespace tensorkeep::bench
