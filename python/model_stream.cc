#include "python/model_stream.h"

#include <utility>

#include "rpc/interruption.h"

namespace tensorkeep::python {

ModelStream::ModelStream(Visit visit, std::function<bool()> abandoned)
    : visitor_([this, visit = std::move(visit),
                abandoned = std::move(abandoned)](const std::stop_token& stop) {
        const rpc::Interruption interruption([&] { return stop.stop_requested() || abandoned(); });
        absl::Status outcome = visit([&](const ModelChunk& chunk) { return Offer(chunk, stop); });
        const std::lock_guard lock(mutex_);
        outcome_ = std::move(outcome);
        changed_.notify_all();
      }) {}

absl::Status ModelStream::Offer(const ModelChunk& chunk, const std::stop_token& stop) {
  Chunk copy{chunk.spec,
             chunk.version,
             {chunk.ids.begin(), chunk.ids.end()},
             chunk.offset,
             {chunk.values.begin(), chunk.values.end()}};
  std::unique_lock lock(mutex_);
  const auto period = absl::ToChronoMilliseconds(rpc::Interruption::kPeriod);
  while (!changed_.wait_for(lock, stop, period, [&] { return !offered_; })) {
    if (stop.stop_requested() || rpc::Interruption::Requested()) {
      return absl::CancelledError("the model is no longer being read");
    }
  }
  offered_ = std::move(copy);
  changed_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<std::optional<ModelStream::Chunk>> ModelStream::Next() {
  const auto period = absl::ToChronoMilliseconds(rpc::Interruption::kPeriod);
  while (!rpc::Interruption::Requested()) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, period, [&] { return offered_ || outcome_; })) continue;
    if (!offered_ && outcome_) TK_RETURN_IF_ERROR(*outcome_);
    changed_.notify_all();
    return std::exchange(offered_, std::nullopt);
  }
  return absl::CancelledError("the wait for a part of the model was interrupted");
}

}  // namespace tensorkeep::python
