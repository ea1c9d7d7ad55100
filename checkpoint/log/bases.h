#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "core/cluster.h"
#include "tensorkeep/status.h"

// A base is a checkpoint that logs go on from: a permanent one that has their incarnation.
namespace tensorkeep::checkpoint {

// Visits the bases, newest first, while `visit` returns true. Their files may be damaged. A
// checkpoint whose manifest is damaged may have been a base, and is given to `on_damage`.
absl::Status ForEachBase(
    const CheckpointStore& store, IncarnationId incarnation,
    absl::FunctionRef<bool(const Manifest&)> visit,
    absl::FunctionRef<void(Version, const absl::Status&)> on_damage = [](Version,
                                                                         const absl::Status&) {});

// The first segment of a shard's log that `base` does not hold.
uint64_t SegmentAfter(const Manifest& base, int32_t shard);

}  // namespace tensorkeep::checkpoint
