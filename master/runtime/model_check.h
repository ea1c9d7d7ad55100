#pragma once

#include <cstdint>
#include <functional>

#include "tensorkeep/client.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// Scores up to so many of a run's training records. OUT_OF_RANGE if a score is not finite.
using ScoreTrial = std::function<absl::Status(Client& client, int64_t records)>;

// OUT_OF_RANGE if the model has diverged: a weight is NaN or infinite, or `trial` says that finite
// ones overflow. A worker sees that only in the step after, which the last step lacks. It reads
// every weight once. `trial` may be empty.
absl::Status CheckForDivergence(Client& client, const ScoreTrial& trial);

}  // namespace tensorkeep::master
