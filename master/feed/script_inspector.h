#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "base/mutex.h"
#include "core/stage.h"
#include "master/feed/inspection.h"

namespace tensorkeep::master {

// Has a script's workers inspect files, as only they can read them. Every idle worker is asked, so
// that none's death matters, and the first answer counts. Thread-safe.
class ScriptInspector {
 public:
  // `wake_workers` is called when there is a new question, without any lock held.
  explicit ScriptInspector(std::function<void()> wake_workers)
      : wake_workers_(std::move(wake_workers)) {}

  // For one thread at a time.
  absl::StatusOr<Inspection> Inspect(const std::string& path, const std::stop_token& stop);

  std::optional<FileQuestion> question() const;
  void Answer(const FileAnswer& answer);

 private:
  const std::function<void()> wake_workers_;

  mutable base::Mutex mutex_;
  base::CondVar answered_;
  std::optional<FileQuestion> question_ ABSL_GUARDED_BY(mutex_);
  FileAnswer answer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::master
