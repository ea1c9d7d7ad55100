#include "python/model_reader.h"

#include <utility>

#include "rpc/interruption.h"

namespace tensorkeep::python {
namespace {

// When a wait next looks for an interruption.
base::Deadline NextPoll() { return {absl::Now() + rpc::Interruption::kPeriod}; }

}  // namespace

ModelReader::ModelReader(Visit visit, std::function<bool()> abandoned)
    : visitor_([this, visit = std::move(visit),
                abandoned = std::move(abandoned)](const std::stop_token& stop) {
        const rpc::Interruption interruption([&] { return stop.stop_requested() || abandoned(); });
        absl::Status outcome = visit([&](const ModelChunk& chunk) { return Offer(chunk, stop); });
        const base::MutexLock lock(mutex_);
        outcome_ = std::move(outcome);
        changed_.NotifyAll();
      }) {}

absl::Status ModelReader::Offer(const ModelChunk& chunk, const std::stop_token& stop) {
  Chunk copy{chunk.spec,
             chunk.version,
             {chunk.ids.begin(), chunk.ids.end()},
             chunk.offset,
             {chunk.values.begin(), chunk.values.end()}};
  const base::MutexLock lock(mutex_);
  const auto taken = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !offered_; };
  while (!changed_.Wait(mutex_, NextPoll(), taken, stop)) {
    if (stop.stop_requested() || rpc::Interruption::Requested()) {
      return absl::CancelledError("the model is no longer being read");
    }
  }
  offered_ = std::move(copy);
  changed_.NotifyAll();
  return absl::OkStatus();
}

absl::StatusOr<std::optional<ModelReader::Chunk>> ModelReader::Next() {
  while (!rpc::Interruption::Requested()) {
    const base::MutexLock lock(mutex_);
    const auto ready = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return offered_ || outcome_; };
    if (!changed_.Wait(mutex_, NextPoll(), ready)) continue;
    if (!offered_ && outcome_) TK_RETURN_IF_ERROR(*outcome_);
    changed_.NotifyAll();
    return std::exchange(offered_, std::nullopt);
  }
  return absl::CancelledError("the wait for a part of the model was interrupted");
}

}  // namespace tensorkeep::python
