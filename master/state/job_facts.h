#pragma once

#include <cstdint>
#include <limits>

#include "tensorkeep/version.h"

namespace tensorkeep::master {

// A version that no job reaches.
inline constexpr Version kNever = std::numeric_limits<Version>::max();

// In the order that a job passes through them. The last checkpoint may begin during kEvaluating.
enum class Phase : uint8_t {
  kStarting,
  kServing,
  kTraining,
  kEvaluating,
  kSaving,
  kDigesting,
  kEnded
};

// Why a job ends before its work is done, in rising order of precedence.
enum class Stop : uint8_t {
  kNone,
  kToSaveLogs,  // It runs only to put what the shards' logs hold into a checkpoint.
  kPreempted,
  kByOwner,
};

// All that a part of JobState knows of the other parts: a snapshot, taken for one decision.
struct JobFacts {
  bool stopping() const { return stop != Stop::kNone; }
  bool interrupted() const { return stop >= Stop::kPreempted; }
  // Whether the next checkpoint to begin is the job's last.
  bool winding_down() const { return stopping() || phase > Phase::kTraining; }

  Phase phase = Phase::kStarting;
  Stop stop = Stop::kNone;
  bool all_shards_serve = true;
  int32_t ranks = 0;            // How many workers the job keeps running.
  bool has_tasks = false;       // If so, a lost update can be made again.
  bool stopped_early = false;   // Training is over, before the end of its plan.
  Version version = 0;          // What the checkpoints' schedule takes the shards to be at.
  Version highest_version = 0;  // That any shard is known to have reached.
  int64_t progress = 0;         // Rises with each finished task, and with any shard's version.
};

}  // namespace tensorkeep::master
