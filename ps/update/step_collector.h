#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "ps/update/commit.h"
#include "ps/update/model_update.h"
#include "tensorkeep/push_id.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Sync mode: holds the slots of the step in progress. Needs its owner's lock.
class StepCollector {
 public:
  // `update` is the checked form of `push`. Its slot must not be in yet. An error changes nothing.
  absl::Status Add(const Push& push, ModelUpdate update, CommitChange commit);

  bool Has(int32_t slot) const { return slots_.contains(slot); }
  int32_t pending_slots() const { return static_cast<int32_t>(slots_.size()); }
  // Appends their pushes, which no checkpoint holds.
  void Carry(std::vector<checkpoint::LogRecord>& records) const;

  // Whether the slot count is that of the step in progress, or of the one that has just ended.
  absl::Status CheckIsInStep(const StepSlot& id) const;
  absl::Status CheckWasInLastStep(const StepSlot& id) const;

  bool complete() const { return !slots_.empty() && std::ssize(slots_) == slot_count_; }

  // The step's one update, whatever order its slots came in. Starts the next step.
  ModelUpdate TakeAverage();

 private:
  struct Slot {
    int64_t records;
    Push push;  // Shares its bytes with `update`.
    ModelUpdate update;
  };

  std::map<int32_t, Slot> slots_;
  int32_t slot_count_ = 0;
  int32_t last_slot_count_ = 0;  // 0 if it is not known.
  size_t bytes_ = 0;
};

}  // namespace tensorkeep::ps
