#pragma once

#include "checkpoint/store/store.h"
#include "cli/flags/control.h"
#include "cli/output/console.h"
#include "tensorkeep/status.h"

namespace tensorkeep::cli {

// The `logs` command, in bounded memory. NOT_FOUND if no log matches, and CANCELLED once the
// console has said that stdout takes no more.
absl::Status PrintLogs(const checkpoint::CheckpointStore& store, const ControlFlags& flags,
                       Console& console);

}  // namespace tensorkeep::cli
