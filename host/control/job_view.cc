#include "host/control/job_view.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>
#include <string>
#include <utility>

#include "master/runtime/status_file.h"

namespace tensorkeep::host {
namespace {

// Longer than a master takes to write its first status, or its next.
constexpr absl::Duration kStatusTimeout = absl::Seconds(1);

// A zombie counts as ended.
bool ProcessHasEnded(int pid) {
  if (kill(pid, 0) != 0) return errno == ESRCH;
  std::string stat;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/stat")), stat);
  const size_t name_end = stat.rfind(") ");
  return name_end != std::string::npos && stat[name_end + 2] == 'Z';
}

std::optional<int> MasterPidIn(const master::JobStatus& status) {
  const auto master = std::ranges::find(status.nodes, launcher::NodeId{launcher::Role::kMaster, 0},
                                        &master::NodeStatus::node);
  return master == status.nodes.end() ? std::nullopt : master->pid;
}

// The status file and the job lock, at about one moment.
struct StatusSample {
  // Whether the file may be from before the master that holds the lock. One that has ended its job
  // lists no pid, and may still hold the lock while it exports.
  bool MayBeStale() const {
    if (!file.ok() || !file->has_value()) return true;
    const std::optional<int> pid = MasterPidIn(**file);
    return pid ? ProcessHasEnded(*pid) : lock_touched > written;
  }

  absl::Time written;       // The status file was written then, or later.
  absl::Time lock_touched;  // When a master last asked for the lock.
  absl::StatusOr<std::optional<master::JobStatus>> file;
  bool locked = false;
};

absl::Time LastWriteTime(const std::filesystem::path& path) {
  std::error_code error;
  const auto time = std::filesystem::last_write_time(path, error);
  return error ? absl::UnixEpoch() : absl::FromChrono(std::chrono::file_clock::to_sys(time));
}

absl::StatusOr<StatusSample> SampleStatus(const checkpoint::CheckpointStore& store) {
  // A master may come or go meanwhile. It is only known to be gone if both looks say so.
  TK_ASSIGN_OR_RETURN(const bool locked_before, store.IsJobLocked());
  StatusSample sample = {.written = LastWriteTime(master::StatusPath(store)),
                         .lock_touched = LastWriteTime(store.job_dir() / "lock"),
                         .file = master::ReadStatus(store)};
  TK_ASSIGN_OR_RETURN(const bool locked_after, store.IsJobLocked());
  sample.locked = locked_before || locked_after;
  return sample;
}

master::JobStatus WithoutItsMaster(master::JobStatus status, absl::Time written) {
  // Dated by the last sign of life, so each look gives the same answer. A file's clock is coarse.
  status.NoteMasterGone(status.events.empty() ? written
                                              : std::max(written, status.events.back().time));
  return status;
}

// What a master would say that holds the lock, but is still reading its data or its checkpoint.
master::JobStatus WhileStarting(const StatusSample& sample) {
  master::JobStatus status;
  const std::optional<master::JobStatus> past = sample.file.value_or(std::nullopt);
  if (past && !past->final()) {
    status = WithoutItsMaster(*past, sample.written);
    status.Set(master::ConditionType::kRestarting, "Resumed", "a new master is preparing the job",
               sample.lock_touched);
  } else {
    status.Set(master::ConditionType::kCreated, "JobCreated", "a master is preparing the job",
               sample.lock_touched);
  }
  return status;
}

}  // namespace

std::optional<int> JobView::master_pid() const { return MasterPidIn(status); }

absl::StatusOr<JobView> ViewJob(const checkpoint::CheckpointStore& store) {
  const absl::Time deadline = absl::Now() + kStatusTimeout;
  TK_ASSIGN_OR_RETURN(StatusSample sample, SampleStatus(store));
  const absl::Time first_written = sample.written;
  while (sample.locked && sample.MayBeStale() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(10));
    TK_ASSIGN_OR_RETURN(sample, SampleStatus(store));
  }
  if (!sample.file.ok() && !absl::IsDataLoss(sample.file.status())) return sample.file.status();
  // A master in another container or on another machine has no pid here, but goes on writing.
  if (sample.locked && sample.MayBeStale() && sample.written == first_written) {
    return JobView{WhileStarting(sample), /*has_master=*/true};
  }
  TK_ASSIGN_OR_RETURN(std::optional<master::JobStatus> status, std::move(sample.file));
  if (!status) {
    return absl::NotFoundError(absl::StrCat(
        store.job_dir().string(),
        " has no status, as no job has run there; give the --job-dir of a job that has"));
  }
  if (sample.locked) return JobView{*std::move(status), /*has_master=*/true};
  return JobView{WithoutItsMaster(*std::move(status), sample.written), /*has_master=*/false};
}

}  // namespace tensorkeep::host
