#pragma once

#include <absl/time/clock.h>
#include <absl/time/time.h>

namespace tensorkeep {

// A deadline that only a hang reaches.
inline absl::Time Later() { return absl::Now() + absl::Minutes(2); }

}  // namespace tensorkeep
