#include "rpc/interruption.h"

#include <absl/time/clock.h>

#include <utility>

namespace tensorkeep::rpc {

Interruption*& Interruption::Innermost() {
  thread_local Interruption* innermost = nullptr;
  return innermost;
}

Interruption::Interruption(std::function<bool()> poll)
    : poll_(std::move(poll)),
      outer_(std::exchange(Innermost(), this)),
      next_poll_(absl::Now() + kPeriod) {}

Interruption::~Interruption() { Innermost() = outer_; }

bool Interruption::Requested() {
  Interruption* self = Innermost();
  if (self == nullptr) return false;
  if (absl::Now() >= self->next_poll_) {
    self->requested_ = self->poll_();
    self->next_poll_ = self->requested_ ? absl::InfiniteFuture() : absl::Now() + kPeriod;
  }
  return self->requested_;
}

absl::Time Interruption::NextPoll() {
  const Interruption* self = Innermost();
  return self == nullptr ? absl::InfiniteFuture() : self->next_poll_;
}

}  // namespace tensorkeep::rpc
