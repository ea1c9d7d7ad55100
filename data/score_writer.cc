#include "data/score_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/descriptor.h"
#include "data/read/format.h"

namespace tensorkeep::data {
namespace {

constexpr const char* kStdout = "-";

// The shortest form that reads back as the same float.
std::string FormatLines(std::span<const float> scores) {
  std::string text;
  std::array<char, 32> digits{};
  for (const float score : scores) {
    text.append(digits.data(),
                std::to_chars(digits.data(), digits.data() + digits.size(), score).ptr);
    text += '\n';
  }
  return text;
}

absl::Status LastWriteError() {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kUnavailable,
          base::LastSystemError()};
}

}  // namespace

ScoreWriter::ScoreWriter(std::string path, uint64_t records)
    : path_(std::move(path)), records_(records) {}

absl::StatusOr<std::unique_ptr<ScoreWriter>> ScoreWriter::Open(const std::string& path,
                                                               uint64_t records) {
  if (path.empty()) return BadInput("the scores need a file's name, or - for stdout");
  std::unique_ptr<ScoreWriter> writer(new ScoreWriter(path, records));
  const absl::Status opened = writer->OpenOutput();
  if (opened.ok()) return writer;
  return BadInput("%s; give another --output", writer->WriteError(opened).message());
}

absl::Status ScoreWriter::OpenOutput() {
  std::error_code error;
  const std::filesystem::file_status target = std::filesystem::status(path_, error);
  if (path_ == kStdout || path_ == "/dev/stdout") {
    direct_ = base::UniqueDescriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else if (exists(target) && !is_regular_file(target)) {
    direct_ = base::UniqueDescriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    // Renaming must replace a link's target, and not the link.
    const std::filesystem::path resolved = std::filesystem::canonical(path_, error);
    if (!error) path_ = resolved;
    const std::string draft = absl::StrCat(path_, ".", getpid(), ".tmp");
    TK_ASSIGN_OR_RETURN(draft_, base::DraftFile::Create(base::LocalFileSystem(), draft, path_));
  }
  return draft_ || direct_.get() >= 0 ? absl::OkStatus() : LastWriteError();
}

absl::Status ScoreWriter::Add(uint64_t first_record, std::span<const float> scores) {
  TK_RETURN_IF_ERROR(status_);
  if (first_record > records_ || scores.size() > records_ - first_record) {
    return BadInput("%d scores from record %d do not fit in %d records", scores.size(),
                    first_record, records_);
  }
  if (scores.empty() || first_record + scores.size() <= written_) return absl::OkStatus();
  waiting_.try_emplace(first_record, scores.begin(), scores.end());
  while (status_.ok() && !waiting_.empty() && waiting_.begin()->first <= written_) {
    const auto run = waiting_.extract(waiting_.begin());
    status_ = run.key() == written_
                  ? Write(run.mapped())
                  : BadInput("two runs of scores overlap at record %d", run.key());
  }
  return status_;
}

absl::Status ScoreWriter::Write(std::span<const float> scores) {
  const std::string lines = FormatLines(scores);
  if (draft_) {
    TK_RETURN_IF_ERROR(WriteError(draft_->Append(lines)));
  } else if (!base::WriteAll(direct_.get(), lines)) {
    return WriteError(LastWriteError());
  }
  written_ += scores.size();
  return absl::OkStatus();
}

absl::Status ScoreWriter::Finish() {
  TK_RETURN_IF_ERROR(status_);
  if (written_ < records_) {
    return absl::FailedPreconditionError(
        absl::StrFormat("record %d of %d has no score", written_ + 1, records_));
  }
  if (!draft_) return absl::OkStatus();
  const std::unique_ptr<base::DraftFile> draft = std::move(draft_);
  const absl::Status synced = draft->Sync();
  return status_ = WriteError(synced.ok() ? draft->Publish() : synced);
}

absl::Status ScoreWriter::WriteError(const absl::Status& cause) const {
  if (cause.ok()) return cause;
  return {absl::IsResourceExhausted(cause) ? cause.code() : absl::StatusCode::kUnavailable,
          absl::StrCat("cannot write the scores to ", path_ == kStdout ? "stdout" : path_, ": ",
                       cause.message())};
}

}  // namespace tensorkeep::data
