#pragma once

#include <cstddef>

#include "base/mutex.h"

namespace tensorkeep::ps {

// Bounds the memory that holds a frozen version's blocks after they have been overwritten. At the
// bound, updates wait for the save to release some. Thread-safe.
class FreezeBudget {
 public:
  // `dense_bytes` is how much of the dense tensors has to be saved.
  void Impose(size_t bound, size_t dense_bytes);
  // Ends all waits.
  void Lift();
  bool is_imposed();

  // Waits until an update that writes so many bytes of rows and of slices fits.
  void AwaitRoom(size_t row_bytes, size_t slice_bytes);

  void Copied(size_t bytes);
  void Released(size_t copied_bytes, size_t dense_bytes_saved);

 private:
  base::Mutex mutex_;
  base::CondVar released_;
  bool imposed_ ABSL_GUARDED_BY(mutex_) = false;
  size_t bound_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t copied_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t dense_unsaved_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensorkeep::ps
