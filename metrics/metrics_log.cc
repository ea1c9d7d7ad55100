#include "metrics/metrics_log.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/file_system.h"
#include "metrics/metrics_entry.h"
#include "metrics/tensorboard.h"

namespace tensorkeep::metrics {

// A file that grows by whole entries. A full disk is RESOURCE_EXHAUSTED, and any other error
// UNAVAILABLE.
class EntryFile {
 public:
  // Replaces `path` atomically with a file that starts with `contents`.
  static absl::StatusOr<std::unique_ptr<EntryFile>> Replace(const std::filesystem::path& path,
                                                            std::string_view contents) {
    auto file = std::make_unique<EntryFile>();
    TK_RETURN_IF_ERROR(Classify(file->Start(path, contents)));
    return file;
  }

  // Adds all of `entry`, or none of it.
  absl::Status Append(std::string entry) {
    const base::Bytes bytes(std::move(entry));
    if (const absl::Status appended = file_->Append(bytes); !appended.ok()) {
      TK_RETURN_IF_ERROR(Classify(file_->Truncate(size_)));
      return Classify(appended);
    }
    size_ += bytes.size();
    return absl::OkStatus();
  }

 private:
  static absl::Status Classify(const absl::Status& status) {
    if (status.ok() || absl::IsResourceExhausted(status)) return status;
    return absl::UnavailableError(status.message());
  }

  absl::Status Start(const std::filesystem::path& path, std::string_view contents) {
    base::FileSystem& fs = base::LocalFileSystem();
    // TensorBoard would read a draft that was named after its event file.
    TK_ASSIGN_OR_RETURN(const auto draft,
                        base::DraftFile::Create(fs, path.parent_path() / ".metrics.tmp", path));
    TK_RETURN_IF_ERROR(draft->Append(contents));
    TK_RETURN_IF_ERROR(draft->Sync());
    TK_RETURN_IF_ERROR(draft->Publish());
    TK_ASSIGN_OR_RETURN(file_, fs.OpenToAppend(path));
    size_ = contents.size();
    return absl::OkStatus();
  }

  std::unique_ptr<base::AppendableFile> file_;
  uint64_t size_ = 0;
};

namespace {

using Path = std::filesystem::path;

constexpr const char* kLinesFile = "metrics.jsonl";
// An event file's name has a time in seconds between these.
constexpr const char* kEventFilePrefix = "events.out.tfevents.";
constexpr const char* kEventFileSuffix = ".tensorkeep";

absl::Status Check(const std::error_code& error, const char* action, const Path& path) {
  if (!error) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrFormat("cannot %s %s: %s", action, path.string(), error.message()));
}

std::string ToEvent(const MetricsEntry& entry) {
  return tensorboard::ScalarsEvent(entry.time, entry.version, entry.Scalars());
}

// A running TensorBoard notices only appended bytes, and files that sort after those it has read.
absl::StatusOr<std::unique_ptr<EntryFile>> ReplaceEventFiles(const Path& folder,
                                                             const std::string& events,
                                                             absl::Time now) {
  int64_t name_time = absl::ToUnixSeconds(now);
  std::vector<Path> earlier;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    const std::string name = it->path().filename();
    absl::string_view digits = name;
    uint32_t seconds = 0;
    if (absl::ConsumePrefix(&digits, kEventFilePrefix) &&
        absl::ConsumeSuffix(&digits, kEventFileSuffix) && absl::SimpleAtoi(digits, &seconds)) {
      name_time = std::max(name_time, int64_t{seconds} + 1);
      earlier.push_back(it->path());
    }
  }
  TK_RETURN_IF_ERROR(Check(error, "list", folder));
  TK_ASSIGN_OR_RETURN(std::unique_ptr<EntryFile> file,
                      EntryFile::Replace(folder / absl::StrFormat("%s%010d%s", kEventFilePrefix,
                                                                  name_time, kEventFileSuffix),
                                         events));
  for (const Path& path : earlier) {
    std::filesystem::remove(path, error);
    TK_RETURN_IF_ERROR(Check(error, "remove", path));
  }
  return file;
}

}  // namespace

MetricsLog::MetricsLog() = default;
MetricsLog::~MetricsLog() = default;

absl::StatusOr<std::unique_ptr<MetricsLog>> MetricsLog::Open(const Path& job_dir,
                                                             std::optional<Version> resumed,
                                                             absl::Time now) {
  const Path events_folder = job_dir / "tensorboard";
  std::error_code error;
  std::filesystem::create_directories(events_folder, error);
  TK_RETURN_IF_ERROR(Check(error, "make", events_folder));

  // The lines are the record. The events are made again from them, so the two always agree.
  std::vector<MetricsEntry> entries;
  const auto keep = [&entries](const MetricsEntry& entry) { entries.push_back(entry); };
  if (resumed) TK_RETURN_IF_ERROR(Read(job_dir, *resumed, keep));
  std::unique_ptr<MetricsLog> log(new MetricsLog());
  std::string lines;
  std::string events = tensorboard::FileStart(entries.empty() ? now : entries.front().time);
  for (const MetricsEntry& entry : entries) {
    lines += entry.ToLine();
    events += ToEvent(entry);
    if (entry.evaluation) log->evaluations_[entry.version] = *entry.evaluation;
  }
  TK_ASSIGN_OR_RETURN(log->lines_, EntryFile::Replace(job_dir / kLinesFile, lines));
  TK_ASSIGN_OR_RETURN(log->events_, ReplaceEventFiles(events_folder, events, now));
  return log;
}

absl::Status MetricsLog::Read(const Path& job_dir, Version last,
                              absl::FunctionRef<void(const MetricsEntry&)> take) {
  const Path path = job_dir / kLinesFile;
  if (std::error_code error; !std::filesystem::exists(path, error) && !error) {
    return absl::OkStatus();
  }
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::optional<MetricsEntry> entry = MetricsEntry::Parse(line);
    if (entry && entry->version <= last) take(*entry);
  }
  if (file.eof()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("cannot read ", path.string(), "; check its permissions, or remove it"));
}

absl::Status MetricsLog::AddEvaluation(Version version, int64_t records, const Metrics& metrics,
                                       absl::Time now) {
  evaluations_[version] = metrics;
  return Add({.version = version, .records = records, .time = now, .evaluation = metrics});
}

absl::Status MetricsLog::AddLoss(Version version, int64_t records, double loss, absl::Time now) {
  return Add({.version = version, .records = records, .time = now, .loss = loss});
}

std::optional<Metrics> MetricsLog::FindEvaluation(Version version) const {
  const auto found = evaluations_.find(version);
  return found == evaluations_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status MetricsLog::Add(const MetricsEntry& entry) {
  TK_RETURN_IF_ERROR(lines_->Append(entry.ToLine()));
  return events_->Append(ToEvent(entry));
}

}  // namespace tensorkeep::metrics
