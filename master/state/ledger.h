#pragma once

#include <absl/time/time.h>

#include <string>
#include <utility>

#include "master/state/job_events.h"
#include "master/state/job_status.h"

namespace tensorkeep::master {

// Where the master's decisions go: actions for its driver, and entries in the job's status.
struct Ledger {
  void Do(Action action) { actions.push_back(std::move(action)); }

  void Note(std::string reason, std::string message) {
    Announce({now, /*warning=*/false, std::move(reason), std::move(message)});
  }

  void Warn(std::string reason, std::string message) {
    Announce({now, /*warning=*/true, std::move(reason), std::move(message)});
  }

  void Enter(ConditionType type, std::string reason, std::string message) {
    status.Set(type, std::move(reason), std::move(message), now);
  }

  void Announce(const StatusEvent& event) {
    status.Add(event);
    Do(action::Announce{event});
  }

  JobStatus status;
  absl::Time now;  // As of the last event that told the time.
  Actions actions;
};

}  // namespace tensorkeep::master
