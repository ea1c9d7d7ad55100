#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "launcher/node.h"
#include "master/state/job_events.h"
#include "master/state/job_status.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

namespace verdict {

// The job cannot go on.
struct Fail {
  std::string reason;  // One CamelCase word.
  absl::Status error;
  std::optional<launcher::NodeId> culprit;
  std::optional<TaskId> task;  // That may be to blame.
  bool while_loading = false;  // The culprit is a shard that was not serving yet.
};

// The job has to start again from its last checkpoint.
struct RollBack {
  std::string cause;
  bool excused = false;  // It does not count towards the limit on rollbacks.
};

// A job that is stopping is to wait for nothing more.
struct StopNow {};

}  // namespace verdict

// Why an incarnation ends early.
using Verdict = std::variant<verdict::Fail, verdict::RollBack, verdict::StopNow>;

// Where the parts of JobState put what they decide: actions for the driver, entries in the job's
// status, and at most one verdict.
class Decisions {
 public:
  explicit Decisions(JobStatus status = {}) : status_(std::move(status)) {}

  // The time of the status entries that follow.
  void SetTime(absl::Time now) { now_ = now; }
  void SetAddress(std::string address) { status_.address = std::move(address); }

  void Do(Action action) { actions_.push_back(std::move(action)); }

  void Note(std::string reason, std::string message) {
    Announce({now_, /*warning=*/false, std::move(reason), std::move(message)});
  }

  void NoteRoutine(std::string reason, std::string message) {
    Do(action::Announce{
        {now_, /*warning=*/false, std::move(reason), std::move(message), /*routine=*/true}});
  }

  void Warn(std::string reason, std::string message) {
    Announce({now_, /*warning=*/true, std::move(reason), std::move(message)});
  }

  void Enter(ConditionType type, std::string reason, std::string message) {
    if (status_.conditions.empty()) status_.start_time = now_;
    status_.Set(type, std::move(reason), std::move(message), now_);
  }

  // The first verdict stands.
  void End(Verdict verdict) {
    if (!verdict_) verdict_ = std::move(verdict);
  }

  Actions TakeActions() { return std::exchange(actions_, {}); }
  const JobStatus& status() const { return status_; }
  const std::optional<Verdict>& verdict() const { return verdict_; }

 private:
  void Announce(const StatusEvent& event) {
    status_.Add(event);
    Do(action::Announce{event});
  }

  JobStatus status_;
  absl::Time now_;
  Actions actions_;
  std::optional<Verdict> verdict_;
};

}  // namespace tensorkeep::master
