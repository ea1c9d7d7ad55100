#include "ps/update/journal.h"

#include <cstdlib>
#include <iostream>

namespace tensorkeep::ps {

absl::Status Journal::CheckTakesChanges() const {
  TK_RETURN_IF_ERROR(model_.CheckNotStopped());
  if (!suspended_) return absl::OkStatus();
  return absl::UnavailableError("the job is ending, and its last checkpoint has been taken");
}

absl::Status Journal::Append(const checkpoint::LogRecord& change, Version versions) {
  TK_RETURN_IF_ERROR(CheckTakesChanges());
  return has_log() ? log_->Append(change, model_.version() + versions) : absl::OkStatus();
}

absl::StatusOr<std::function<void()>> Journal::AppendOrReserve(const Push& push, size_t bytes) {
  constexpr size_t kWorthOverlapping = 256 << 10;
  if (has_log() && bytes >= kWorthOverlapping && absl::Now() >= slow_until_ &&
      CheckTakesChanges().ok() && log_->Reserve(push)) {
    return [this, &push, version = model_.version() + 1] { WriteReserved(push, version); };
  }
  TK_RETURN_IF_ERROR(Append(push, 1));
  return std::function<void()>();
}

void Journal::WriteReserved(const Push& push, Version version) {
  constexpr absl::Duration kSlowWrite = absl::Milliseconds(100);
  constexpr absl::Duration kSlowSpell = absl::Seconds(10);
  const absl::Time start = absl::Now();
  if (const absl::Status logged = log_->Append(push, version); !logged.ok()) {
    // The weights are ahead of the log and cannot go back, but a successor's will match it.
    std::cerr << "shard " << model_.catalog().shard()
              << " ends, as a write to reserved space failed: " << logged << "\n";
    std::abort();
  }
  // An overlapped write holds readers up, so on a slow disk the write goes first for a while.
  if (absl::Now() - start > kSlowWrite) slow_until_ = absl::Now() + kSlowSpell;
}

absl::StatusOr<uint64_t> Journal::Roll(std::span<const checkpoint::LogRecord> carried) {
  return has_log() ? log_->Roll(carried, model_.version()) : 0;
}

}  // namespace tensorkeep::ps
