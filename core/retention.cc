#include "tensorkeep/retention.h"

#include <absl/strings/str_join.h>

#include <vector>

#include "core/placement.h"

namespace tensorkeep {
namespace {

static_assert(Retention::kLeastBudget == kPartitionCount);

absl::Status CheckSetting(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be from ", least, " to ", most, ", not ", value));
}

}  // namespace

absl::Status Validate(const Retention& retention) {
  constexpr int64_t kLeast = Retention::kLeastBudget;
  constexpr int64_t kMost = Retention::kMaxSetting;
  absl::Status status =
      CheckSetting("admit_after", retention.admit_after, 1, Retention::kMaxAdmitAfter);
  status.Update(CheckSetting("evict_after", retention.evict_after, 0, kMost));
  if (retention.max_rows != 0) {
    status.Update(CheckSetting("max_rows", retention.max_rows, kLeast, kMost));
  }
  status.Update(CheckSetting("max_counters", retention.max_counters, kLeast, kMost));
  if (!retention.admits() && retention.max_counters != Retention().max_counters) {
    status.Update(absl::InvalidArgumentError("max_counters needs an admit_after of 2 or more"));
  }
  return status;
}

std::string ToString(const Retention& retention) {
  const Retention usual;
  std::vector<std::string> parts;
  const auto add = [&](const char* name, int64_t Retention::*field) {
    if (retention.*field != usual.*field) parts.push_back(absl::StrCat(name, retention.*field));
  };
  add("admit_after=", &Retention::admit_after);
  add("evict_after=", &Retention::evict_after);
  add("max_rows=", &Retention::max_rows);
  add("max_counters=", &Retention::max_counters);
  return parts.empty() ? "none" : absl::StrJoin(parts, ", ");
}

}  // namespace tensorkeep
