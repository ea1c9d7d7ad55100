#include "master/feed/feed.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "base/time.h"
#include "core/hash.h"
#include "master/feed/ledger_file.h"
#include "master/resume/job_record.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kFeedTick = absl::Milliseconds(50);
constexpr int64_t kMetricsWindow = 100'000;
constexpr size_t kBadFilesShown = 10;
// A file that has been taken may have a scratch copy, so only a few wait for workers.
constexpr int64_t kPortionsAhead = 64;
constexpr int64_t kRecordsAhead = 1 << 20;

Inspector InspectorFor(const job::Data& data, const std::optional<Workload>& workload) {
  return workload ? ScanningInspector(workload->schedule.batch_size, data.read) : Inspector();
}

int64_t PortionsPast(const Ledger& ledger, int64_t batch) {
  return ledger.portions.end() -
         std::ranges::upper_bound(ledger.portions, batch, {}, &Portion::end_batch);
}

bool RunsShort(const Ledger& ledger, int64_t leased) {
  const int64_t ahead = PortionsPast(ledger, leased);
  const int64_t records = ledger.RecordsBefore(ledger.end_batch()) - ledger.RecordsBefore(leased);
  return ahead < 2 || (ahead < kPortionsAhead && records < kRecordsAhead);
}

}  // namespace

Feed::Feed(const job::Data& data, const std::optional<Workload>& workload,
           checkpoint::CheckpointStore store, bool new_logs, SharedJobState& job)
    : store_(std::move(store)),
      new_logs_(new_logs),
      first_encoding_(workload ? workload->encoding().Serialize() : ""),
      setup_(HashText(absl::StrJoin(data.training, "\n") + first_encoding_)),
      job_(job),
      script_inspector_([&job] { job.Post(event::FileAsked{}); }),
      open_(data.training, InspectorFor(data, workload),
            [this](const Portion& portion) {
              Tell(/*warning=*/true, "FileMissing",
                   "waiting for " + portion.path +
                       ", which was removed or changed before it was saved");
            }),
      intake_(
          data.training,
          workload
              ? InspectorFor(data, workload)
              : [this](
                    const std::string& path, const std::string& /*encoding*/,
                    const std::stop_token& stop) { return script_inspector_.Inspect(path, stop); },
          [this](const Portion& portion, Inspection found) {
            open_.Add(portion, std::move(found.data));
          },
          [this](const absl::Status& error) {
            Tell(/*warning=*/true, "BadFile",
                 absl::StrCat("a file is left out until it is mended: ", error.message()));
          }),
      scores_(workload ? workload->model.objective : Objective::kBinary, kMetricsWindow),
      thread_(std::bind_front(&Feed::Run, this)) {}

void Feed::Run(const std::stop_token& stop) {
  const std::stop_callback end_searches(stop, [this] { stop_.request_stop(); });
  for (bool is_busy = false; base::PauseFor(is_busy ? absl::ZeroDuration() : kFeedTick, stop);) {
    is_busy = false;
    const std::optional<FeedPosition> position = job_.Read(&JobState::feed_position);
    if (!position) continue;
    if (!ledger()) {
      const absl::Status begun = Begin(*position);
      if (absl::IsDataLoss(begun) && !new_logs_) {
        return job_.Post(event::LogLost{.cause = std::string(begun.message())});
      }
      if (!begun.ok()) return job_.Post(event::ActionFailed{begun});
    }
    const absl::StatusOr<bool> advanced = Advance(*position, stop);
    is_busy = advanced.value_or(false);
    if (advanced.ok() || stop.stop_requested()) continue;
    // What has been taken can be trained on and saved meanwhile.
    if (std::exchange(trouble_, advanced.status()) != advanced.status()) {
      Tell(/*warning=*/true, "FeedStalled",
           absl::StrCat("no new files are taken: ", trouble_.message()));
    }
    base::PauseFor(absl::Seconds(1), stop);
  }
}

absl::Status Feed::Begin(const FeedPosition& position) {
  const Cut cut = {position.first_version, position.batch_size, position.unit};
  TK_ASSIGN_OR_RETURN(std::optional<Ledger> found,
                      FindLedger(store_, cut, position.finished, position.leased));
  if (!found && position.leased > 0) {
    return absl::DataLossError(store_.FeedPath().string() +
                               " does not tell which files the model has been trained on");
  }
  // A command that had trained on nothing may have been mended.
  if (!found || (position.leased == 0 && new_logs_ && found->setup != setup_)) {
    found = {.cut = cut, .setup = setup_};
    if (!first_encoding_.empty()) found->encodings[0] = first_encoding_;
  }
  found->saved_batches = std::min(found->saved_batches, position.finished);
  TK_RETURN_IF_ERROR(Store(*found));
  int64_t records = 0;
  for (const auto& [first, end] : position.resumed) {
    records += found->RecordsBefore(end) - (first == 0 ? 0 : found->RecordsBefore(first));
  }
  Report(*found, records);
  return absl::OkStatus();
}

absl::StatusOr<bool> Feed::Advance(const FeedPosition& position, const std::stop_token& stop) {
  const std::shared_ptr<const Ledger> stored = ledger();
  const Portion* const current = stored->PortionOf(position.finished);
  open_.CloseBefore(current != nullptr ? current->first_batch : position.finished);

  // A loss is stored before any minibatch is emptied, so that every master knows of it.
  for (const int64_t batch : open_.lost()) {
    const auto portion = std::ranges::find(stored->portions, batch, &Portion::first_batch);
    if (portion == stored->portions.end() || portion->is_lost) continue;
    Ledger next = *stored;
    next.portions[portion - stored->portions.begin()].is_lost = true;
    TK_RETURN_IF_ERROR(Store(std::move(next)));
    Tell(/*warning=*/true, "FileLost",
         portion->path + " has not come back, so the rest of its records are left out");
    return true;
  }

  const int64_t was_unsaved = PortionsPast(*stored, stored->saved_batches);
  if (const int64_t unsaved = PortionsPast(*stored, position.saved); unsaved < was_unsaved) {
    Ledger next = *stored;
    next.Save(position.saved);
    TK_RETURN_IF_ERROR(Store(std::move(next)));
    const auto end = stored->portions.end();
    for (auto portion = end - was_unsaved; portion != end - unsaved; ++portion) {
      if (portion->is_lost) continue;
      Tell(/*warning=*/false, "FileSaved",
           absl::StrFormat("Saved %s (%d records)", portion->path, portion->records()));
    }
    return true;
  }
  Report(*stored);
  TK_RETURN_IF_ERROR(intake_.Look(*stored, stop));
  if (!intake_.has_complete_files() || !RunsShort(*stored, position.leased)) return false;
  Ledger next = *stored;
  TK_RETURN_IF_ERROR(intake_.Take(next, stop));
  TK_RETURN_IF_ERROR(Store(std::move(next)));
  trouble_ = absl::OkStatus();
  return true;
}

// After an error the file may have either ledger. Both map every leased minibatch alike.
absl::Status Feed::Store(Ledger ledger) {
  TK_ASSIGN_OR_RETURN(std::string text, EncodeLedger(ledger));
  TK_RETURN_IF_ERROR(store_.WriteRecord(store_.FeedPath(), text));
  const base::MutexLock lock(mutex_);
  ledger_ = std::make_shared<const Ledger>(std::move(ledger));
  ledger_text_ = std::make_shared<const std::string>(std::move(text));
  return absl::OkStatus();
}

void Feed::Report(const Ledger& ledger, std::optional<int64_t> resumed_records) {
  const int64_t unsaved = PortionsPast(ledger, ledger.saved_batches);
  FeedStatus status = {.files_saved = ledger.earlier_portions,
                       .files_waiting = unsaved + intake_.waiting(),
                       .bad_files = intake_.bad_files().count(),
                       .errors = intake_.bad_files().FirstErrors(kBadFilesShown)};
  for (auto portion = ledger.portions.begin(); portion != ledger.portions.end() - unsaved;
       ++portion) {
    if (portion->is_lost) continue;
    ++status.files_saved;
    status.last_saved = portion->path;
  }
  {
    const base::MutexLock lock(mutex_);
    if (!metrics_) metrics_ = scores_.Result();
    status.metrics = *metrics_;
  }
  job_.Post(event::Fed{ledger.end_batch(), resumed_records, std::move(status)});
}

void Feed::Tell(bool warning, const char* reason, std::string message) {
  job_.Post(event::FeedTold{warning, reason, std::move(message)});
}

std::shared_ptr<const Ledger> Feed::ledger() const {
  const base::MutexLock lock(mutex_);
  return ledger_;
}

absl::StatusOr<Window> Feed::Find(int64_t first_batch, int64_t batch_count) {
  const std::shared_ptr<const Ledger> stored = ledger();
  const Portion* const portion = stored ? stored->PortionOf(first_batch) : nullptr;
  if (portion == nullptr) return absl::UnavailableError("the job is starting");
  const int64_t batch_size = stored->cut.batch_size;
  Window window = {
      .encoding = stored->EncodingOf(first_batch),
      .first_record = portion->first_record + ((first_batch - portion->first_batch) * batch_size)};
  if (portion->is_lost || window.first_record >= portion->file.records) return Window();
  auto source = open_.Find(*portion, window.encoding, stop_.get_token());
  if (!source.ok()) return absl::UnavailableError(source.status().message());
  window.source = *std::move(source);
  window.records = std::min(batch_count * batch_size, portion->file.records - window.first_record);
  return window;
}

void Feed::AddScores(std::span<const float> triples) {
  const base::MutexLock lock(mutex_);
  scores_.Add(triples);
  metrics_.reset();
}

absl::Status Feed::Amend(checkpoint::Manifest& manifest) const {
  std::string encoding;
  {
    const base::MutexLock lock(mutex_);
    if (!ledger_) return absl::OkStatus();
    manifest.feed = *ledger_text_;
    if (ledger_->encodings.size() < 2) return absl::OkStatus();
    encoding = ledger_->encodings.rbegin()->second;
  }
  TK_ASSIGN_OR_RETURN(JobRecord record, DecodeJobRecord(manifest.job));
  TK_ASSIGN_OR_RETURN(record.encoding, data::Encoding::Parse(encoding));
  TK_ASSIGN_OR_RETURN(manifest.job, EncodeJobRecord(record));
  return absl::OkStatus();
}

}  // namespace tensorkeep::master
