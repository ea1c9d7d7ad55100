#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <stop_token>
#include <vector>

#include "serving/served_model.h"
#include "tensorkeep/status.h"

namespace tensorkeep::serving {

// Keeps a model at its job's newest permanent checkpoint, which after a rollback is a lower
// version. What fails is tried again after growing pauses; meanwhile the model takes the newest
// that loads, if that is a step forward. Not thread-safe.
class Follower {
 public:
  explicit Follower(ServedModel& model) : model_(model) {}

  // Looks once, which is a few system calls if nothing is new. Returns the failures, each saying
  // what happens next, and then the move if there was one.
  std::vector<absl::StatusOr<MoveReport>> Poll(absl::Time now, const std::stop_token& stop = {});

 private:
  struct Candidate {
    Version version;
    uint64_t identity;  // Of its manifest's file.

    auto operator<=>(const Candidate&) const = default;
  };

  struct Retry {
    // Returns `error` with the next step.
    absl::Status PutOff(const absl::Status& error, absl::Time now);

    absl::Time due = absl::InfinitePast();
    absl::Duration pause = absl::Seconds(1);
  };

  // Newest first, down to the one that is served.
  absl::StatusOr<std::vector<Candidate>> ListCandidates() const;

  ServedModel& model_;
  Retry listing_;
  std::map<Candidate, Retry> failed_;
};

}  // namespace tensorkeep::serving
