#pragma once

#include <absl/functional/function_ref.h>

#include <limits>

#include "checkpoint/log_reader.h"
#include "core/status.h"
#include "ps/shard.h"

namespace tensorkeep {

// Marks DATA_LOSS as that of a log, which makes the job roll back, unlike that of a checkpoint.
// Other errors stay as they are. WithContext() drops the mark.
absl::Status OfLog(absl::Status status);
bool IsLostLog(const absl::Status& status);

// Applies the records from the reader's position on, as far as they lead to no later version than
// `last`, while another thread reads and checks those ahead. `applied` is called after each, and
// may end the replay with an error.
absl::Status ReplayLog(LogReader& reader, Shard& shard,
                       absl::FunctionRef<absl::Status(const LogEntry&)> applied,
                       Version last = std::numeric_limits<Version>::max());

}  // namespace tensorkeep
