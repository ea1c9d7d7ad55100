#pragma once

#include "checkpoint/store.h"
#include "cli/console.h"
#include "cli/control_flags.h"
#include "core/status.h"

namespace tensorkeep {

// The `logs` command, in bounded memory. NOT_FOUND if no log matches, and CANCELLED once the
// console has said that stdout takes no more.
absl::Status PrintLogs(const CheckpointStore& store, const ControlFlags& flags, Console& console);

}  // namespace tensorkeep
