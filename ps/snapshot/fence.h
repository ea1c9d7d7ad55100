#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>

#include "tensorkeep/push_id.h"

namespace tensorkeep::ps {

// How far a shard has come, or how far all must come for their states to be one version.
struct Cut {
  Version version = 0;                    // What counts in sync mode.
  std::map<StreamId, int64_t> sequences;  // What counts in async mode. A missing stream is at 0.
  int32_t pending_slots = 0;              // Of the next step. Only Freeze reports them.
};

// Holds pushes back while the master finds a cut. It ends by itself, so a master that fails in
// mid-round costs only a pause.
struct Fence {
  static constexpr absl::Duration kLifetime = absl::Seconds(2);

  // Once the cut is known, the pushes that belong to it pass.
  bool Admits(const PushId& id) const {
    if (!cut) return false;
    if (const auto* slot = std::get_if<StepSlot>(&id)) return slot->step < cut->version;
    const auto& position = std::get<StreamPosition>(id);
    const auto last = cut->sequences.find(position.stream);
    return last != cut->sequences.end() && position.sequence <= last->second;
  }

  absl::Time expiry;
  std::optional<Cut> cut;
};

}  // namespace tensorkeep::ps
