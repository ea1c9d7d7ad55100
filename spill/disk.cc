#include "spill/disk.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace tensorkeep::spill {
namespace {

constexpr uint64_t kMostStagedBytes = 256 << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<Disk>> Disk::Open(Options options) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<Folder> folder, Folder::Make(options.directory));
  return std::make_unique<Disk>(std::move(options), std::move(folder));
}

Disk::Disk(Options options, std::unique_ptr<Folder> folder)
    : options_(std::move(options)), folder_(std::move(folder)), volume_{folder_->path()} {}

// A task may add to a queue that stops after its own.
Disk::~Disk() {
  stop_.request_stop();
  for (WorkQueue* queue : {&background_, &writer_, &readers_}) queue->Stop();
}

Disk::Stats Disk::stats() const {
  return {static_cast<uint64_t>(volume_.bytes.load()), reads_,
          absl::Nanoseconds(read_nanoseconds_.load())};
}

void Disk::Check(const absl::Status& status) const {
  if (status.ok()) return;
  options_.end_process(
      WithContext(status, "cannot use --spill-dir " + options_.directory.string()));
  std::abort();
}

void Disk::Await(WorkQueue& queue, absl::FunctionRef<bool(uint64_t)> is_over) const {
  if (queue.Await(options_.patience, is_over)) return;
  Check(absl::DeadlineExceededError("the disk has not answered for " +
                                    absl::FormatDuration(options_.patience)));
}

void Disk::Read(size_t ids, Task task) {
  queued_reads_ += ids;
  readers_.Add([this, ids, task = std::move(task)] {
    const absl::Time start = absl::Now();
    Check(task());
    read_nanoseconds_ += absl::ToInt64Nanoseconds(ids * (absl::Now() - start));
    reads_ += ids;
    queued_reads_ -= ids;
  });
}

void Disk::AwaitReads(absl::FunctionRef<bool()> are_over) {
  if (!are_over()) Await(readers_, [&](uint64_t) { return are_over(); });
}

void Disk::Write(size_t bytes, Task task) {
  const size_t most = staging_bytes() / 8;
  Await(writer_, [&](uint64_t) { return queued_bytes_ <= most; });
  queued_bytes_ += bytes;
  writer_.Add([this, bytes, task = std::move(task)] {
    Check(task());
    queued_bytes_ -= bytes;
  });
}

void Disk::AwaitWrites() {
  const uint64_t last = writer_.added();
  Await(writer_, [last](uint64_t ended) { return ended >= last; });
}

void Disk::RunInBackground(std::function<absl::Status(const std::stop_token&)> task) {
  background_.Add([this, task = std::move(task)] { Check(task(stop_.get_token())); });
}

size_t Disk::staging_bytes() const {
  return std::min(options_.memory_budget / 12, kMostStagedBytes);
}

void Disk::Stage(size_t bytes, std::function<void()> forget) {
  std::vector<std::function<void()>> due;
  {
    const base::MutexLock lock(mutex_);
    staged_bytes_ += bytes;
    staged_.emplace_back(bytes, std::move(forget));
    for (; staged_bytes_ > staging_bytes(); staged_.pop_front()) {
      staged_bytes_ -= staged_.front().first;
      due.push_back(std::move(staged_.front().second));
    }
  }
  for (const std::function<void()>& oldest : due) oldest();
}

}  // namespace tensorkeep::spill
