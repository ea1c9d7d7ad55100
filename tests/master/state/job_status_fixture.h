#pragma once

#include <csignal>

#include "master/state/job_status.h"

namespace tensorkeep::master {

inline absl::Time Second(int second) {
  return absl::FromUnixMillis(1'700'000'000'250 + second * 1000L);
}

inline JobStatus RunningJob() {
  JobStatus status = {.version = 12, .address = "127.0.0.1:7070"};
  status.Set(ConditionType::kCreated, "JobCreated", "created", Second(0));
  status.Set(ConditionType::kRunning, "JobRunning", "running", Second(1));
  status.nodes = {{{launcher::Role::kMaster, 0}, NodeState::kRunning, 100},
                  {{launcher::Role::kShard, 0}, NodeState::kStarting, 101, 2},
                  {{launcher::Role::kWorker, 3}, NodeState::kSucceeded}};
  status.counts = {{launcher::Role::kMaster, {1, 0, 0}}, {launcher::Role::kShard, {1, 0, 2}}};
  status.Add({Second(2), /*warning=*/true, "NodeExited", "ps-0 was killed by SIGKILL"});
  return status;
}

}  // namespace tensorkeep::master
