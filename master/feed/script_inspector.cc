#include "master/feed/script_inspector.h"

#include "base/system.h"

namespace tensorkeep::master {

absl::StatusOr<Inspection> ScriptInspector::Inspect(const std::string& path,
                                                    const std::stop_token& stop) {
  {
    const base::MutexLock lock(mutex_);
    question_ = {base::RandomId(), path};  // A worker may yet answer an earlier master's.
  }
  wake_workers_();
  const std::stop_callback on_stop(stop, [this] {
    const base::MutexLock lock(mutex_);
    answered_.NotifyAll();
  });
  const base::MutexLock lock(mutex_);
  answered_.Wait(mutex_, absl::InfiniteFuture(), [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !question_ || stop.stop_requested();
  });
  if (std::exchange(question_, std::nullopt)) return absl::CancelledError("the job is ending");
  if (!answer_.error.empty()) return absl::InvalidArgumentError(answer_.error);
  return Inspection{answer_.records};
}

std::optional<FileQuestion> ScriptInspector::question() const {
  const base::MutexLock lock(mutex_);
  return question_;
}

void ScriptInspector::Answer(const FileAnswer& answer) {
  const base::MutexLock lock(mutex_);
  if (!question_ || question_->ticket != answer.ticket) return;
  question_.reset();
  answer_ = answer;
  answered_.NotifyAll();
}

}  // namespace tensorkeep::master
