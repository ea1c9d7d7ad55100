#include "ps/memory/reply_budget.h"

#include <cstdint>
#include <map>
#include <utility>

#include "base/mutex.h"

namespace tensorkeep::ps {

struct ReplyBudget::State {
  struct Out {
    size_t bytes;
    absl::Time stalls_at;
  };

  void Release(uint64_t number) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (const auto released = out.extract(number)) bytes -= released.mapped().bytes;
    changed.NotifyAll();
  }

  base::Mutex mutex;
  base::CondVar changed;
  std::map<uint64_t, Out> out ABSL_GUARDED_BY(mutex);  // Oldest first.
  uint64_t next_number ABSL_GUARDED_BY(mutex) = 0;
  size_t bytes ABSL_GUARDED_BY(mutex) = 0;
};

class ReplyBudget::Holder {
 public:
  Holder(std::shared_ptr<State> state, uint64_t number)
      : state_(std::move(state)), number_(number) {}
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;

  ~Holder() {
    const base::MutexLock lock(state_->mutex);
    state_->Release(number_);
  }

 private:
  const std::shared_ptr<State> state_;
  const uint64_t number_;
};

ReplyBudget::ReplyBudget() : state_(std::make_shared<State>()) {}

absl::StatusOr<ReplyBudget::Share> ReplyBudget::Take(size_t bytes,
                                                     const base::Deadline& deadline) const {
  constexpr size_t kUncounted = 32 << 10;  // The call's thread takes more memory than that.
  if (bytes < kUncounted) return Share();
  State& state = *state_;
  const base::MutexLock lock(state.mutex);
  const auto fits = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(state.mutex) {
    while (!state.out.empty() && state.bytes + bytes > max_bytes_) {
      const auto& [number, oldest] = *state.out.begin();
      if (absl::Now() < oldest.stalls_at) return false;
      state.Release(number);
    }
    return true;
  };
  if (!state.changed.Wait(state.mutex, deadline, fits)) {
    return absl::DeadlineExceededError(
        absl::StrCat("the shard is behind, with ", state.bytes >> 20,
                     " MiB of replies to send; allow a longer timeout, or use more shards"));
  }
  const uint64_t number = state.next_number++;
  state.out.emplace(number, State::Out{bytes, absl::Now() + kStall});
  state.bytes += bytes;
  return Share(std::make_shared<const Holder>(state_, number));
}

base::Bytes ReplyBudget::Tie(const base::Bytes& values, const Share& share) {
  if (!share) return values;
  // The bytes go first, so that the next reply can reuse their memory.
  const auto both = std::make_shared<const std::pair<Share, base::Bytes>>(share, values);
  base::Bytes tied;
  for (const base::Bytes::Piece& piece : values.pieces())
    tied.Append(base::Bytes::Piece{piece.data, both});
  return tied;
}

}  // namespace tensorkeep::ps
