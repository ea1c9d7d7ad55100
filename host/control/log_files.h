#pragma once

#include "checkpoint/store/store.h"
#include "host/control/controlled_job.h"
#include "tensorkeep/status.h"

namespace tensorkeep::host {

// Reads the nodes' logs in a job directory, in bounded memory. NOT_FOUND if no log matches.
absl::Status ReadLogFiles(const checkpoint::CheckpointStore& store, const LogQuery& query,
                          const LogSink& sink);

}  // namespace tensorkeep::host
