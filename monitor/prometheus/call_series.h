#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <prometheus/histogram.h>

#include <array>
#include <atomic>
#include <map>
#include <string>

#include "base/mutex.h"
#include "monitor/prometheus/scrape.h"

namespace tensorkeep::monitor {

// The counts and latencies of the calls that a node has served. Thread-safe.
class CallSeries {
 public:
  // Further methods share the name "other".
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

  // A Method counts without the lock, which is taken exclusively only to add one.
  mutable base::SharedMutex mutex_;
  std::map<std::string, Method> methods_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::monitor
