#pragma once

// The environment variables that a master gives a worker command.
namespace tensorkeep {

inline constexpr const char* kAddressVariable = "TENSORKEEP_ADDRESS";
// New for each process.
inline constexpr const char* kWorkerIdVariable = "TENSORKEEP_WORKER_ID";
// From 0, and the same for a worker and its replacements. Rank 0 is the chief.
inline constexpr const char* kRankVariable = "TENSORKEEP_RANK";
// How many workers the job had when this one started.
inline constexpr const char* kWorkerCountVariable = "TENSORKEEP_WORKERS";
// The job's, for the generators that a script leaves unseeded.
inline constexpr const char* kSeedVariable = "TENSORKEEP_SEED";
// Goes before the name of the script's run, once there has been a --continue.
inline constexpr const char* kRunVariable = "TENSORKEEP_RUN";
// The job directory of --init-from.
inline constexpr const char* kInitFromVariable = "TENSORKEEP_INIT_FROM";

}  // namespace tensorkeep
