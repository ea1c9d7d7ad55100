#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <prometheus/histogram.h>

#include <array>
#include <atomic>
#include <map>
#include <shared_mutex>
#include <string>

#include "monitor/prometheus/scrape.h"

namespace tensorkeep::monitor {

// The counts and latencies of the calls that a node has served. Thread-safe.
class CallSeries {
 public:
  // Further ones share the name "other".
  static constexpr size_t kMaxMethods = 64;

  void Observe(const std::string& method, absl::StatusCode code, absl::Duration took);
  void AddTo(Scrape& scrape) const;

 private:
  struct Method {
    Method();

    static constexpr size_t kCodes = static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1;
    std::array<std::atomic<uint64_t>, kCodes> calls = {};
    prometheus::Histogram seconds;
  };

  Method& Find(const std::string& method);

  mutable std::shared_mutex mutex_;  // Guards the keys. Taken alone only for a new one.
  std::map<std::string, Method> methods_;
};

}  // namespace tensorkeep::monitor
