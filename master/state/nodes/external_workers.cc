#include "master/state/nodes/external_workers.h"

#include <absl/strings/str_cat.h>

#include "job/description.h"
#include "master/state/job_shape.h"

namespace tensorkeep::master {

absl::Status ExternalWorkers::CheckRoomFor(int32_t worker) const {
  if (count() < job::kMaxWorkers || workers_.contains(worker)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("a job has at most ", job::kMaxWorkers, " workers"));
}

void ExternalWorkers::Add(int32_t worker) {
  if (IsExternal(worker)) workers_.try_emplace(worker);
}

bool ExternalWorkers::Heard(int32_t worker) {
  const auto found = workers_.find(worker);
  if (found == workers_.end()) return false;
  found->second.silent = absl::ZeroDuration();
  return true;
}

std::vector<int32_t> ExternalWorkers::Pass(absl::Duration elapsed,
                                           absl::FunctionRef<bool(int32_t)> is_busy) {
  std::vector<int32_t> lost;
  for (auto& [id, timers] : workers_) {
    timers.busy = is_busy(id) ? timers.busy + elapsed : absl::ZeroDuration();
    timers.silent += elapsed;
    if (timers.silent >= policy_.heartbeat_timeout || timers.busy >= policy_.task_timeout) {
      lost.push_back(id);
    }
  }
  return lost;
}

}  // namespace tensorkeep::master
