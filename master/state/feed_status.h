#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "metrics/recent_metrics.h"
#include "tensorkeep/version.h"

// What the state of a job that follows its data, and its Feed, tell each other.
namespace tensorkeep::master {

// How far the tasks of an endless plan have come, in minibatches.
struct FeedPosition {
  Version first_version = 0;
  int64_t batch_size = 0;
  int64_t unit = 0;

  int64_t saved = 0;                   // A checkpoint holds all before this one.
  int64_t finished = 0;                // The shards have all before this one.
  int64_t leased = 0;                  // They have none from this one on.
  std::map<int64_t, int64_t> resumed;  // The runs of them that the shards had at the start.
};

struct FeedStatus {
  int64_t files_saved = 0;
  int64_t files_waiting = 0;  // Seen, and neither bad nor saved.
  std::string last_saved;
  int64_t bad_files = 0;
  std::vector<std::string> errors;  // Of the first few.
  metrics::ProgressiveMetrics metrics;
};

}  // namespace tensorkeep::master
