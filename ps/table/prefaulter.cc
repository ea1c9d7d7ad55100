#include "ps/table/prefaulter.h"

#include <sched.h>

#include <functional>
#include <system_error>
#include <utility>

namespace tensorkeep::ps {

void Prefaulter::Add(std::weak_ptr<Pages> pages, size_t begin, size_t end) {
  constexpr size_t kMostWaiting = 1024;
  const base::MutexLock lock(mutex_);
  if (waiting_.size() >= kMostWaiting) return;
  try {
    if (!thread_.joinable()) thread_ = std::jthread(std::bind_front(&Prefaulter::Serve, this));
  } catch (const std::system_error&) {  // The system has no more threads.
    return;
  }
  waiting_.push_back({std::move(pages), begin, end});
  added_.NotifyAll();
}

void Prefaulter::Serve(const std::stop_token& stop) {
  // Waking this thread must not take the core from the push that has asked for it. With a lower
  // priority than this, a killed shard on busy cores would take seconds to end.
  const sched_param no_priority = {};
  sched_setscheduler(0, SCHED_BATCH, &no_priority);
  while (!stop.stop_requested()) {
    const Range range = TakeNext(stop);
    if (const auto pages = range.pages.lock()) pages->Populate(range.begin, range.end);
  }
}

Prefaulter::Range Prefaulter::TakeNext(const std::stop_token& stop) {
  const base::MutexLock lock(mutex_);
  const auto has_range = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !waiting_.empty(); };
  if (!added_.Wait(mutex_, absl::InfiniteFuture(), has_range, stop)) return {};
  Range range = std::move(waiting_.front());
  waiting_.pop_front();
  return range;
}

}  // namespace tensorkeep::ps
