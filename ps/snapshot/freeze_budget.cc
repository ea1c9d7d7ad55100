#include "ps/snapshot/freeze_budget.h"

#include <algorithm>

namespace tensorkeep::ps {

void FreezeBudget::Impose(size_t bound, size_t dense_bytes) {
  const std::lock_guard lock(mutex_);
  imposed_ = true;
  bound_ = bound;
  copied_ = 0;
  dense_unsaved_ = dense_bytes;
}

void FreezeBudget::Lift() {
  const std::lock_guard lock(mutex_);
  imposed_ = false;
  released_.notify_all();
}

void FreezeBudget::AwaitRoom(size_t row_bytes, size_t slice_bytes) {
  std::unique_lock lock(mutex_);
  released_.wait(lock, [&] {
    return !imposed_ || copied_ + row_bytes + std::min(slice_bytes, dense_unsaved_) <= bound_;
  });
}

void FreezeBudget::Copied(size_t bytes) {
  const std::lock_guard lock(mutex_);
  copied_ += bytes;
}

void FreezeBudget::Released(size_t copied_bytes, size_t dense_bytes_saved) {
  const std::lock_guard lock(mutex_);
  copied_ -= copied_bytes;
  dense_unsaved_ -= dense_bytes_saved;
  released_.notify_all();
}

}  // namespace tensorkeep::ps
