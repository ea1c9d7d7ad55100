#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/stage.h"

namespace tensorkeep::master {

// Forms the generations of an all-reduce group. The next one forms once every member of the last
// has asked for it or has gone, and takes in whoever else is waiting. Members keep their order, so
// rank 0 changes only when it goes. Part of the master's pure state.
class Rendezvous {
 public:
  // Does nothing if it repeats a request that has been answered.
  void Join(const GroupRequest& request);
  void Remove(int32_t worker);

  bool is_due() const;
  // The group goes on from `version`. Returns false, and forms nothing, if no worker has the dense
  // state for it and the shards' is not `stored`.
  bool Form(Version version, bool stored);

  // Removes and returns the members that have kept others waiting for longer than `patience`.
  std::vector<int32_t> Pass(absl::Duration elapsed, absl::Duration patience);

  // Empty until a generation after the request's has a place for its worker.
  std::optional<GroupPlace> PlaceFor(const GroupRequest& request) const;
  bool has_waiters() const { return !waiting_.empty(); }
  bool empty() const { return members_.empty() && waiting_.empty(); }

 private:
  struct Offer {
    std::string store_address;
    std::optional<Version> state_version;
  };

  GroupPlace group_;               // What its members have in common.
  std::vector<int32_t> founders_;  // By rank.
  std::vector<int32_t> members_;   // Those of them that have not gone.
  std::map<int32_t, Offer> waiting_;
  absl::Duration waited_;  // Since a member began to wait.
};

}  // namespace tensorkeep::master
