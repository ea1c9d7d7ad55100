#pragma once

#include <cstdint>
#include <string>

#include "tensorkeep/status.h"

namespace tensorkeep {

// Which ids a table keeps rows for. Each logical partition decides alone, from its updates alone,
// so the outcome depends on neither the shard count nor the time. The default keeps them all.
struct Retention {
  static constexpr int64_t kMaxAdmitAfter = 1'000'000;
  static constexpr int64_t kLeastBudget = 1024;  // One for each partition.
  static constexpr int64_t kMaxSetting = int64_t{1} << 48;

  bool admits() const { return admit_after > 1; }
  bool evicts() const { return evict_after > 0 || max_rows > 0; }
  bool is_set() const { return *this != Retention(); }

  // An id gets its row from the update that has a gradient for it for this many times. Earlier
  // gradients are dropped. An assignment admits at once.
  int64_t admit_after = 1;
  // A row or a counter goes once so many versions have not pushed it. 0: never.
  int64_t evict_after = 0;
  // Over all shards. A partition past its share loses the rows that were pushed least recently,
  // and of those the lowest ids. 0: no bound.
  int64_t max_rows = 0;
  // Bounds the counters of the ids that are not admitted yet, as max_rows bounds rows.
  int64_t max_counters = 1 << 22;

  bool operator==(const Retention&) const = default;
};

absl::Status Validate(const Retention& retention);

// For example "admit_after=3, max_rows=4096", or "none".
std::string ToString(const Retention& retention);

}  // namespace tensorkeep
