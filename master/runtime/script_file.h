#pragma once

#include <cstdint>
#include <string>

#include "checkpoint/store/store.h"
#include "master/state/stages/script.h"
#include "tensorkeep/status.h"

// A script's record, in JOB/stages and in each manifest.
namespace tensorkeep::master {

inline constexpr int32_t kStagesFormat = 2;

// Empty for a job that no script has run in.
absl::StatusOr<std::string> EncodeScriptRecord(const ScriptRecord& record);
absl::StatusOr<ScriptRecord> DecodeScriptRecord(const std::string& text, Mode mode);

// The directory's record, or else its newest checkpoint's. It may be ahead of the shards.
absl::StatusOr<ScriptRecord> ReadScriptRecord(const checkpoint::CheckpointStore& store, Mode mode);
// Atomic and durable.
absl::Status WriteScriptRecord(const checkpoint::CheckpointStore& store,
                               const ScriptRecord& record);

}  // namespace tensorkeep::master
