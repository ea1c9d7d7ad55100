#include "monitor/prometheus/call_series.h"

#include <absl/strings/strip.h>

namespace tensorkeep::monitor {
namespace {

constexpr const char* kOtherMethod = "other";

// "/tensorkeep.v1.Shard/Push" becomes "Shard/Push".
std::string MethodLabel(absl::string_view path) {
  return std::string(absl::StripPrefix(absl::StripPrefix(path, "/"), "tensorkeep.v1."));
}

}  // namespace

// The buckets reach from a small pull to a large save.
CallSeries::Method::Method()
    : seconds(prometheus::Histogram::BucketBoundaries{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005,
                                                      0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10,
                                                      60, 300}) {}

CallSeries::Method& CallSeries::Find(const std::string& method) {
  {
    const base::ReaderLock lock(mutex_);
    if (const auto found = methods_.find(method); found != methods_.end()) return found->second;
  }
  const base::WriterLock lock(mutex_);
  const bool has_place = methods_.size() < kMaxMethods || methods_.contains(method);
  return methods_[has_place ? method : kOtherMethod];
}

void CallSeries::Observe(const std::string& method, absl::StatusCode code, absl::Duration took) {
  if (static_cast<size_t>(code) >= Method::kCodes) code = absl::StatusCode::kUnknown;
  Method& series = Find(method);
  series.calls[static_cast<size_t>(code)].fetch_add(1, std::memory_order_relaxed);
  series.seconds.Observe(absl::ToDoubleSeconds(took));
}

void CallSeries::AddTo(Scrape& scrape) const {
  const base::ReaderLock lock(mutex_);
  for (const auto& [path, series] : methods_) {
    const std::string method = MethodLabel(path);
    for (size_t code = 0; code < Method::kCodes; ++code) {
      const uint64_t calls = series.calls[code];
      if (calls == 0 && code != 0) continue;
      scrape.Counter({"tensorkeep_rpc_calls_total", "Calls served, by the status they ended with."},
                     calls,
                     {{"method", method},
                      {"code", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}});
    }
    scrape.Histogram({"tensorkeep_rpc_duration_seconds", "Time to serve a call, with its waits."},
                     series.seconds.Collect().histogram, {{"method", method}});
  }
}

}  // namespace tensorkeep::monitor
