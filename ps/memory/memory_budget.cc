#include "ps/memory/memory_budget.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace tensorkeep::ps {
namespace {

constexpr uint64_t kShortPercent = 80;
constexpr uint64_t kCopiesPercent = 10;
constexpr uint64_t kFullPercent = 95;
constexpr uint64_t kReadingsPerBudget = 256;
constexpr size_t kMaxQueuedBytes = size_t{1} << 30;

}  // namespace

void MemoryBudget::Impose(uint64_t bytes, Gauge used) {
  bytes_ = bytes;
  gauge_ = std::move(used);
  Measure();
}

size_t MemoryBudget::max_copy_bytes() const {
  return bytes_ == 0 ? std::numeric_limits<size_t>::max() : bytes_ / 100 * kCopiesPercent;
}

size_t MemoryBudget::max_queued_bytes() const {
  return bytes_ == 0 ? kMaxQueuedBytes : std::min(kMaxQueuedBytes, bytes_ / 32);
}

void MemoryBudget::NoteGrowth(size_t bytes) {
  if (bytes_ == 0) return;
  if (unmeasured_.fetch_add(bytes) + bytes > bytes_ / kReadingsPerBudget) Measure();
}

bool MemoryBudget::is_short() const {
  return bytes_ > 0 && used_ >= bytes_ / 100 * (kShortPercent + (saving_ ? kCopiesPercent : 0));
}

absl::Status MemoryBudget::CheckNotShort() {
  Measure();
  return is_short() ? Exhausted(0) : absl::OkStatus();
}

absl::Status MemoryBudget::CheckFits(size_t growth) {
  const auto fits = [&] { return used_ + unmeasured_ + growth <= bytes_ / 100 * kFullPercent; };
  if (bytes_ == 0 || growth == 0 || fits()) return absl::OkStatus();
  Measure();
  return fits() ? absl::OkStatus() : Exhausted(growth);
}

void MemoryBudget::Measure() {
  if (bytes_ == 0) return;
  unmeasured_ = 0;
  used_ = gauge_();
}

absl::Status MemoryBudget::Exhausted(size_t growth) const {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the shard is short of memory: it uses ", used_ >> 20, " MiB of its budget of ", bytes_ >> 20,
      " MiB", growth > 0 ? absl::StrCat(", and this may take ", (growth >> 20) + 1, " more") : "",
      ". Add shards with `tensorkeep scale --ps N`, delete rows or drop a table, or resume the job "
      "with a larger --memory-budget, within any `ulimit -d` or `ulimit -v`, or with --spill-dir "
      "if it has none"));
}

}  // namespace tensorkeep::ps
