#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "checkpoint/store/store.h"
#include "master/feed/ledger.h"
#include "tensorkeep/status.h"

// A ledger, in JOB/feed and in each manifest.
namespace tensorkeep::master {

inline constexpr int32_t kFeedFormat = 1;

absl::StatusOr<std::string> EncodeLedger(const Ledger& ledger);
// FAILED_PRECONDITION for a newer format, and DATA_LOSS for any damage.
absl::StatusOr<Ledger> DecodeLedger(const std::string& text);

// The newest stored ledger of this cut that has the minibatches from `first` up to `end`. One that
// is damaged is passed over.
absl::StatusOr<std::optional<Ledger>> FindLedger(const checkpoint::CheckpointStore& store,
                                                 const Cut& cut, int64_t first, int64_t end);

}  // namespace tensorkeep::master
