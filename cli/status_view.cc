#include "cli/status_view.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>
#include <string>
#include <utility>

#include "master/status_file.h"

namespace tensorkeep {
namespace {

// Longer than a master takes to write its first status, or its next.
constexpr absl::Duration kStatusPatience = absl::Seconds(1);

// A zombie counts as ended.
bool ProcessHasEnded(int pid) {
  if (kill(pid, 0) != 0) return errno == ESRCH;
  std::string stat;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/stat")), stat);
  const size_t name_end = stat.rfind(") ");
  return name_end != std::string::npos && stat[name_end + 2] == 'Z';
}

std::optional<int> MasterPidIn(const JobStatus& status) {
  const auto master = std::ranges::find(status.nodes, NodeId{Role::kMaster, 0}, &NodeStatus::node);
  return master == status.nodes.end() ? std::nullopt : master->pid;
}

// The status file and the job lock, at about one moment.
struct StatusSample {
  // Whether the file may be from before the master that holds the lock.
  bool MayBeStale() const {
    if (!file.ok() || !file->has_value()) return true;
    const std::optional<int> pid = MasterPidIn(**file);
    return pid && ProcessHasEnded(*pid);
  }

  absl::StatusOr<std::optional<JobStatus>> file;
  absl::Time written;
  bool locked = false;
};

absl::Time StatusWriteTime(const CheckpointStore& store) {
  std::error_code error;
  const auto time = std::filesystem::last_write_time(StatusPath(store), error);
  return error ? absl::InfinitePast() : absl::FromChrono(std::chrono::file_clock::to_sys(time));
}

absl::StatusOr<StatusSample> SampleStatus(const CheckpointStore& store) {
  // A master may come or go meanwhile. It is only known to be gone if both looks say so.
  TK_ASSIGN_OR_RETURN(const bool locked_before, store.IsJobLocked());
  StatusSample sample = {ReadStatus(store), StatusWriteTime(store)};
  TK_ASSIGN_OR_RETURN(const bool locked_after, store.IsJobLocked());
  sample.locked = locked_before || locked_after;
  return sample;
}

absl::StatusOr<JobView> ToView(StatusSample sample, bool writer_gone, const std::string& job_dir) {
  TK_ASSIGN_OR_RETURN(std::optional<JobStatus> status, std::move(sample.file));
  if (!status) {
    if (sample.locked) return JobView{.has_master = true};
    return absl::NotFoundError(absl::StrCat(
        job_dir, " has no status, as no job has run there; give the --job-dir of a job that has"));
  }
  if (writer_gone) {
    // Its last sign of life, which gives the same answer each time. A file's clock is coarse.
    const absl::Time seen = status->events.empty() ? sample.written : status->events.back().time;
    status->NoteMasterGone(std::max(sample.written, seen));
  }
  return JobView{*std::move(status), sample.locked};
}

}  // namespace

std::optional<int> JobView::master_pid() const { return MasterPidIn(status); }

absl::StatusOr<JobView> ViewJob(const CheckpointStore& store) {
  const absl::Time deadline = absl::Now() + kStatusPatience;
  TK_ASSIGN_OR_RETURN(StatusSample sample, SampleStatus(store));
  const absl::Time first_written = sample.written;
  while (sample.locked && sample.MayBeStale() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(10));
    TK_ASSIGN_OR_RETURN(sample, SampleStatus(store));
  }
  // A master in another container or on another machine has no pid here, but goes on writing.
  const bool writer_gone =
      !sample.locked || (sample.written == first_written && sample.MayBeStale());
  return ToView(std::move(sample), writer_gone, store.job_dir());
}

}  // namespace tensorkeep
