#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
#include <utility>

#include "base/mutex.h"
#include "spill/folder.h"
#include "spill/page_file.h"
#include "spill/work_queue.h"
#include "tensorkeep/status.h"

namespace tensorkeep::spill {

// One shard's part of a spill directory: a folder, and the threads that read and write its files.
//
// It holds nothing that the checkpoint and the log do not. So any failure ends the process, whose
// successor starts with an empty one, and no caller has to handle an error. Thread-safe.
class Disk {
 public:
  struct Options {
    std::filesystem::path directory;
    uint64_t memory_budget = 0;  // Of the process.
    // Must not return.
    std::function<void(const absl::Status&)> end_process;
    absl::Duration patience = absl::Minutes(1);  // For a disk that does not answer.
  };

  struct Stats {
    uint64_t bytes = 0;
    uint64_t reads = 0;        // Ids that were looked up.
    absl::Duration read_time;  // The sum of their waits.
  };

  using Task = std::function<absl::Status()>;

  static absl::StatusOr<std::unique_ptr<Disk>> Open(Options options);
  Disk(Options options, std::unique_ptr<Folder> folder);
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;
  ~Disk();  // Drops the tasks that have not started.

  Volume& volume() { return volume_; }
  Stats stats() const;

  // Ends the process unless it is OK.
  void Check(const absl::Status& status) const;

  // Runs a lookup of so many ids, beside many others.
  void Read(size_t ids, Task task);
  // Whether so many wait that a read which is not yet needed had better be left out.
  bool is_busy() const { return queued_reads_ > kMostQueuedReads; }
  void AwaitReads(absl::FunctionRef<bool()> are_over);

  // Runs writes one at a time, in order. Waits while too many bytes are queued.
  void Write(size_t bytes, Task task);
  // For all that have been queued.
  void AwaitWrites();

  // Runs long tasks one at a time, in order.
  void RunInBackground(std::function<absl::Status(const std::stop_token&)> task);

  // Bounds the memory of rows that are on their way in or out: `forget` is called once enough have
  // come after these.
  void Stage(size_t bytes, std::function<void()> forget);
  size_t staging_bytes() const;

 private:
  static constexpr size_t kReadThreads = 4;  // Each has a batch under way.
  static constexpr size_t kMostQueuedReads = 1 << 15;

  void Await(WorkQueue& queue, absl::FunctionRef<bool(uint64_t)> is_over) const;

  const Options options_;
  const std::unique_ptr<Folder> folder_;
  Volume volume_;
  std::atomic<uint64_t> reads_ = 0;
  std::atomic<int64_t> read_nanoseconds_ = 0;
  std::atomic<size_t> queued_reads_ = 0;
  std::atomic<size_t> queued_bytes_ = 0;

  base::Mutex mutex_;
  std::deque<std::pair<size_t, std::function<void()>>> staged_ ABSL_GUARDED_BY(mutex_);
  size_t staged_bytes_ ABSL_GUARDED_BY(mutex_) = 0;

  std::stop_source stop_;
  WorkQueue readers_{kReadThreads};
  WorkQueue writer_{1};
  WorkQueue background_{1};
};

}  // namespace tensorkeep::spill
