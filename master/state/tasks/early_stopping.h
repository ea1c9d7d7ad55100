#pragma once

#include <cstdint>
#include <optional>

#include "master/state/decisions.h"
#include "master/state/job_shape.h"
#include "master/state/tasks/evaluation_queue.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

// Two tags are all that early stopping stores, so a mirror has its state too.
inline constexpr char kBestTag[] = "best";
inline constexpr char kEarlyStopTag[] = "early-stop";  // On the last version of a run cut short.

// Finds a run's best version, by the loss of its evaluations, and tells when to give up on a
// better.
class EarlyStopping {
 public:
  struct Start {
    int32_t patience = 0;         // In evaluations. 0: nothing is judged.
    std::optional<Version> best;  // What an earlier master of this run has tagged.
    int64_t misses = 0;           // The evaluations that it judged after that.
  };

  // For a master whose shards are at `version`.
  static Start StartAt(Version version, const JobShape& shape);

  explicit EarlyStopping(const Start& start)
      : patience_(start.patience), tagged_(start.best), misses_(start.misses) {}

  // Versions ascend, from the one that an earlier master has tagged, whose loss is not stored.
  void Judge(const Evaluation& evaluation, Decisions& decisions);
  void Tagged() { --tags_pending_; }

  bool enabled() const { return patience_ > 0; }
  bool tagging() const { return tags_pending_ > 0; }
  bool exhausted() const { return misses_ >= patience_; }
  const std::optional<Evaluation>& best() const { return best_; }

 private:
  int32_t patience_;
  std::optional<Version> tagged_;
  int64_t misses_;
  std::optional<Evaluation> best_;
  int32_t tags_pending_ = 0;
};

}  // namespace tensorkeep::master
