#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <stop_token>
#include <thread>

#include "base/mutex.h"
#include "ps/table/pages.h"

namespace tensorkeep::ps {

// Makes memory resident on a thread of its own, shortly before a growing table needs it. The first
// touch of a huge page takes milliseconds in a virtual machine, and a push should not wait for
// that. Thread-safe.
class Prefaulter {
 public:
  // Does nothing if the pages have been unmapped by their turn, or if too many others are waiting.
  void Add(std::weak_ptr<Pages> pages, size_t begin, size_t end);

 private:
  struct Range {
    std::weak_ptr<Pages> pages;
    size_t begin = 0;
    size_t end = 0;
  };

  void Serve(const std::stop_token& stop);
  // Empty after a request to stop.
  Range TakeNext(const std::stop_token& stop);

  base::Mutex mutex_;
  base::CondVar added_;
  std::deque<Range> waiting_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_ ABSL_GUARDED_BY(mutex_);  // Starts with the first range.
};

}  // namespace tensorkeep::ps
