#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "master/feed/data_folder.h"
#include "master/feed/inspection.h"
#include "master/feed/ledger.h"

namespace tensorkeep::master {

// Where a portion's records can be read now.
struct PortionSource {
  data::ListedFile file;
  uint64_t id = 0;                    // Never 0, and differs whenever any of the rest may.
  std::optional<data::Dataset> data;  // For a built-in model.
};

// Keeps up with the files of the portions that are being trained on, which may have been moved or
// added to since they were taken. Thread-safe.
class OpenPortions {
 public:
  // `rescan` is empty for a script. `on_missing` is told once of a portion that is waited for.
  OpenPortions(std::vector<std::string> patterns, Inspector rescan,
               std::function<void(const Portion&)> on_missing)
      : rescan_(std::move(rescan)),
        on_missing_(std::move(on_missing)),
        folder_(std::move(patterns)) {}

  void Add(const Portion& portion, std::optional<data::Dataset> data);
  // Lets go of the portions that start before this minibatch.
  void CloseBefore(int64_t batch);

  // After an error the records may still turn up, unless lost() has the portion.
  absl::StatusOr<PortionSource> Find(const Portion& portion, const std::string& encoding,
                                     const std::stop_token& stop);
  // The first minibatches of the portions that have been waited for in vain.
  std::vector<int64_t> lost() const;
  // Has the next Find() look at the file, even if that takes a request to a bucket.
  void Doubt();

 private:
  struct Entry {
    std::optional<PortionSource> source;
    absl::Time trusted_until = absl::InfinitePast();
    bool is_missing = false;
    bool is_lost = false;
  };

  absl::StatusOr<std::optional<data::ListedFile>> Locate(const Portion& portion,
                                                         const std::string& path,
                                                         const std::stop_token& stop)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status NoteMissing(const Portion& portion, bool may_return)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Inspector rescan_;
  const std::function<void(const Portion&)> on_missing_;

  mutable base::Mutex mutex_;
  absl::Time gives_up_at_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  DataFolder folder_ ABSL_GUARDED_BY(mutex_);
  std::map<int64_t, Entry> entries_ ABSL_GUARDED_BY(mutex_);  // By first minibatch.
};

}  // namespace tensorkeep::master
