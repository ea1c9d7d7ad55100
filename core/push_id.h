#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensorkeep/push_id.h"
#include "tensorkeep/status.h"

// How the shards tell pushes apart: the names of streams, and receipts.
namespace tensorkeep {

// The stream of a task, whichever worker runs it. `task` counts through all of the run's epochs.
constexpr StreamId TaskStream(uint32_t run, uint64_t task) { return (uint64_t{run} << 40) | task; }

constexpr uint32_t RunOfStream(StreamId task_stream) { return task_stream >> 40; }

// The stream of the job's `number`th lease to a free-standing client.
constexpr StreamId LeasedStream(uint64_t number) { return (uint64_t{1} << 63) | number; }

constexpr bool IsLeased(StreamId stream) { return stream >= LeasedStream(0); }

// How far a stream has come on one shard.
struct StreamMark {
  int64_t sequence = 0;              // Of the last push applied.
  std::vector<std::string> stepped;  // The tensors that that push had gradients for.
};

// Tells a repeat from another push with the same identity.
using Fingerprint = uint64_t;

// For an identity that only one push can have, or that stands for a minibatch.
inline constexpr Fingerprint kNoFingerprint = 0;

// Names one push.
struct Receipt {
  PushId id;
  Fingerprint fingerprint = kNoFingerprint;
};

// Differs for any two identities, as far as a hash can.
uint64_t HashOf(const PushId& id);

// Refuses an identity that is out of range or belongs to the other mode.
absl::Status Validate(const PushId& id, Mode mode);

}  // namespace tensorkeep
