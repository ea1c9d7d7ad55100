#include "ps/recovery/replay.h"

#include <absl/strings/cord.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace tensorkeep::ps {
namespace {

constexpr const char* kLostLogMark = "tensorkeep/lost-log";

// Reads a log on a thread of its own, a few megabytes ahead.
class ReadAhead {
 public:
  struct Run {
    std::vector<checkpoint::LogEntry> entries;
    std::optional<absl::Status> end;  // Set if nothing follows, to the reason.
  };

  ReadAhead(checkpoint::LogReader& reader, Version last)
      : reader_(reader),
        last_(last),
        thread_([this](const std::stop_token& stop) { Fill(stop); }) {}

  Run Take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !runs_.empty(); });
    Run run = std::move(runs_.front());
    runs_.pop_front();
    changed_.notify_all();
    return run;
  }

 private:
  // Enough to pay for waking a thread.
  static constexpr uint64_t kRunBytes = 1 << 20;
  static constexpr size_t kMaxRuns = 2;

  Run ReadRun() {
    Run run;
    for (uint64_t bytes = 0; bytes < kRunBytes; bytes += run.entries.back().bytes) {
      absl::StatusOr<std::optional<checkpoint::LogEntry>> read = reader_.Next();
      const absl::Status status = read.status();
      std::optional<checkpoint::LogEntry> entry = std::move(read).value_or(std::nullopt);
      if (!entry || entry->version > last_) {
        run.end = status;
        break;
      }
      run.entries.push_back(*std::move(entry));
    }
    return run;
  }

  void Fill(const std::stop_token& stop) {
    for (bool more = true; more;) {
      Run run = ReadRun();
      more = !run.end;
      std::unique_lock lock(mutex_);
      runs_.push_back(std::move(run));
      changed_.notify_all();
      if (!changed_.wait(lock, stop, [&] { return runs_.size() < kMaxRuns; })) return;
    }
  }

  checkpoint::LogReader& reader_;
  const Version last_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Run> runs_;
  std::jthread thread_;
};

// A record that the shard refuses shows that the log and its base do not belong together. A lack of
// memory, or trouble with a checkpoint, shows no such thing.
absl::Status Refused(const checkpoint::LogPlace& place, const checkpoint::LogEntry& entry,
                     const absl::Status& status) {
  if (!absl::IsInvalidArgument(status) && !absl::IsNotFound(status) &&
      !absl::IsAlreadyExists(status) && !absl::IsFailedPrecondition(status) &&
      !absl::IsDeadlineExceeded(status)) {
    return status;
  }
  return OfLog(absl::DataLossError(absl::StrCat(
      place.SegmentPath(entry.position.segment).string(), " has a record at offset ",
      entry.position.offset, " that does not follow from those before it: ", status.message())));
}

}  // namespace

absl::Status OfLog(absl::Status status) {
  if (absl::IsDataLoss(status)) status.SetPayload(kLostLogMark, absl::Cord());
  return status;
}

bool IsLostLog(const absl::Status& status) { return status.GetPayload(kLostLogMark).has_value(); }

absl::Status ReplayLog(checkpoint::LogReader& reader, Shard& shard,
                       absl::FunctionRef<absl::Status(const checkpoint::LogEntry&)> applied,
                       Version last) {
  for (ReadAhead ahead(reader, last);;) {
    const ReadAhead::Run run = ahead.Take();
    for (const checkpoint::LogEntry& entry : run.entries) {
      TK_RETURN_IF_ERROR(Refused(reader.place(), entry, shard.Replay(entry)));
      TK_RETURN_IF_ERROR(applied(entry));
    }
    if (run.end) return OfLog(*run.end);
  }
}

}  // namespace tensorkeep::ps
