#pragma once

#include <filesystem>
#include <map>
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

// A line of /proc/PID/status, such as "VmRSS". 0 if the process has gone.
size_t ProcessBytes(int pid, const std::string& field);
double ProcessCpuSeconds(int pid);

// A running `tensorkeep cluster`, in a temporary job directory.
class Cluster {
 public:
  static absl::StatusOr<std::unique_ptr<Cluster>> Start(std::vector<std::string> flags);
  ~Cluster();

  // SIGKILL, so that no last checkpoint is taken.
  void Kill();
  // SIGKILL, for the master to relaunch it. Returns once the process has gone.
  absl::Status KillShard(int32_t shard) const;
  // Runs `tensorkeep WORDS` on the job, to its end.
  absl::Status Control(std::vector<std::string> words) const;
  // Resumes from the job directory, and returns once the shards serve.
  absl::Status Launch();
  // Kills it, and launches it with these flags too.
  absl::Status Relaunch(const std::vector<std::string>& more_flags);

  const std::string& address() const { return address_; }
  std::filesystem::path job_dir() const { return folder_ / "job"; }

  std::filesystem::path spill_dir() const { return folder_ / "spill"; }

  // By id, as the job's status has them now: the processes in this role, such as "ps", that are up.
  std::map<int32_t, int> Running(const std::string& role) const;

  // Starts "VmHWM" again from the present size.
  void ResetPeakMemory() const;

  // The sum of ProcessBytes over the shards that it started with.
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
