#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/stage.h"

namespace tensorkeep::master {

// The workers of a stage that keep the dense state themselves and all-reduce its gradients. The
// group's next generation forms once every member of the last has asked for it or has gone, and
// takes in whoever else is waiting. Members keep their order, so rank 0 changes only when it goes.
// The shards get the dense state only from a step that is told to save it.
class AllReduceGroup {
 public:
  // The shards have the dense state of the version `stored`.
  explicit AllReduceGroup(Version stored = 0) : stored_version_(stored) {}

  // Does nothing if it repeats a request that has been answered.
  void Join(const GroupRequest& request);
  void Remove(int32_t worker);

  bool is_due() const;
  // The group goes on from `version`. Returns false, and forms nothing, if neither a worker nor the
  // shards have the dense state for it.
  bool Form(Version version);

  // Removes and returns the members that have kept others waiting for longer than `timeout`.
  std::vector<int32_t> Pass(absl::Duration elapsed, absl::Duration timeout);

  // Empty until a generation after the request's has a place for its worker.
  std::optional<GroupPlace> PlaceFor(const GroupRequest& request) const;
  bool has_waiters() const { return !waiting_.empty(); }
  bool empty() const { return members_.empty() && waiting_.empty(); }

  // Only the first call for a step counts: a step that is issued again must push what it did
  // before.
  void DecideOnSaving(Version step, bool save);
  bool Saves(Version step) const { return saving_step_ == step; }
  void StepFinished(Version step);
  // The last version whose dense state the shards have.
  Version stored_version() const { return stored_version_; }

 private:
  struct Offer {
    std::string store_address;
    std::optional<Version> state_version;
  };

  GroupPlace group_;               // What its members have in common.
  std::vector<int32_t> founders_;  // By rank.
  std::vector<int32_t> members_;   // The founders that have not gone.
  std::map<int32_t, Offer> waiting_;
  absl::Duration waited_;  // Since a member began to wait.

  Version stored_version_;
  std::optional<Version> decided_step_;
  std::optional<Version> saving_step_;
};

}  // namespace tensorkeep::master
