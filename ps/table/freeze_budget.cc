#include "ps/table/freeze_budget.h"

#include <algorithm>

namespace tensorkeep::ps {

void FreezeBudget::Impose(size_t bound, size_t dense_bytes) {
  const base::MutexLock lock(mutex_);
  imposed_ = true;
  bound_ = bound;
  copied_ = 0;
  dense_unsaved_ = dense_bytes;
}

void FreezeBudget::Lift() {
  const base::MutexLock lock(mutex_);
  imposed_ = false;
  released_.NotifyAll();
}

bool FreezeBudget::is_imposed() {
  const base::MutexLock lock(mutex_);
  return imposed_;
}

void FreezeBudget::AwaitRoom(size_t row_bytes, size_t slice_bytes) {
  const base::MutexLock lock(mutex_);
  released_.Wait(mutex_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !imposed_ || copied_ + row_bytes + std::min(slice_bytes, dense_unsaved_) <= bound_;
  });
}

void FreezeBudget::Copied(size_t bytes) {
  const base::MutexLock lock(mutex_);
  copied_ += bytes;
}

void FreezeBudget::Released(size_t copied_bytes, size_t dense_bytes_saved) {
  const base::MutexLock lock(mutex_);
  copied_ -= copied_bytes;
  dense_unsaved_ -= dense_bytes_saved;
  released_.NotifyAll();
}

}  // namespace tensorkeep::ps
