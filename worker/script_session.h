#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/stage.h"
#include "tensorkeep/status.h"

namespace tensorkeep::worker {

// A script's line to its master: the calls of proto/script.proto, repeated while the master is
// away. Its credentials are the environment's; if they cannot be loaded, each call says why.
// Thread-safe.
class ScriptSession {
 public:
  // Without a `worker` id it joins as an external worker, and sends heartbeats while it lives.
  ScriptSession(const std::string& master_address, std::optional<int32_t> worker, std::string run);
  ~ScriptSession();

  absl::StatusOr<RunState> GetRun() const;

  // Next and JoinGroup fill in the call's worker and run.
  absl::StatusOr<StageReply> Next(StageRequest request) const;
  absl::StatusOr<GroupPlace> JoinGroup(GroupRequest request) const;

  absl::Status Publish(int32_t stage, const std::map<std::string, double>& metrics) const;

 private:
  struct State;

  const std::unique_ptr<const State> state_;
};

}  // namespace tensorkeep::worker
