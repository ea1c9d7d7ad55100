#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <vector>

#include "core/stage.h"
#include "job/description.h"
#include "master/state/nodes/supervised_node.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// The workers that run a script in the job although the job did not launch them. They cannot be
// killed or replaced, only forgotten.
class ExternalWorkers {
 public:
  explicit ExternalWorkers(const job::RestartPolicy& policy) : policy_(policy) {}

  // Whether an id is of the kind that an external worker picks for itself.
  static bool IsExternal(int32_t worker) { return worker >= kFirstExternalWorkerId; }

  // RESOURCE_EXHAUSTED if the worker is new and the job has no room for it.
  absl::Status CheckRoomFor(int32_t worker) const;
  // Ignores a worker that the job launched.
  void Add(int32_t worker);
  void Remove(int32_t worker) { workers_.erase(worker); }
  // False if the worker is not one of these.
  bool Heard(int32_t worker);

  // Returns the workers that have been silent, or busy without a break, for too long.
  std::vector<int32_t> Pass(absl::Duration elapsed, absl::FunctionRef<bool(int32_t)> is_busy);

  int64_t count() const { return std::ssize(workers_); }

 private:
  struct Timers {
    absl::Duration silent;
    absl::Duration busy;
  };

  job::RestartPolicy policy_;
  std::map<int32_t, Timers> workers_;
};

}  // namespace tensorkeep::master
