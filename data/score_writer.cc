#include "data/score_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <system_error>
#include <utility>

#include "data/read/descriptor.h"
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

}  // namespace

ScoreWriter::ScoreWriter(std::string path, uint64_t records)
    : path_(std::move(path)), records_(records) {}

ScoreWriter::~ScoreWriter() {
  if (fd_ >= 0) close(fd_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

absl::StatusOr<std::unique_ptr<ScoreWriter>> ScoreWriter::Open(const std::string& path,
                                                               uint64_t records) {
  if (path.empty()) return BadInput("the scores need a file's name, or - for stdout");
  std::unique_ptr<ScoreWriter> writer(new ScoreWriter(path, records));
  TK_RETURN_IF_ERROR(writer->OpenOutput());
  return writer;
}

absl::Status ScoreWriter::OpenOutput() {
  std::error_code error;
  const std::filesystem::file_status target = std::filesystem::status(path_, error);
  if (path_ == kStdout || path_ == "/dev/stdout") {
    fd_ = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  } else if (exists(target) && !is_regular_file(target)) {
    fd_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    // Renaming must replace a link's target, and not the link.
    const std::filesystem::path resolved = std::filesystem::canonical(path_, error);
    if (!error) path_ = resolved;
    temporary_path_ = absl::StrCat(path_, ".", getpid(), ".tmp");
    fd_ = open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  }
  if (fd_ >= 0) return absl::OkStatus();
  return BadInput("%s; give another --output", WriteError().message());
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
  if (!WriteAll(fd_, FormatLines(scores))) return WriteError();
  written_ += scores.size();
  return absl::OkStatus();
}

absl::Status ScoreWriter::Finish() {
  TK_RETURN_IF_ERROR(status_);
  if (written_ < records_) {
    return absl::FailedPreconditionError(
        absl::StrFormat("record %d of %d has no score", written_ + 1, records_));
  }
  if (temporary_path_.empty()) return absl::OkStatus();
  if (fsync(fd_) != 0 || close(std::exchange(fd_, -1)) != 0 ||
      rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    return status_ = WriteError();
  }
  temporary_path_.clear();
  return absl::OkStatus();
}

absl::Status ScoreWriter::WriteError() const {
  const int error = errno;
  const bool full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kUnavailable,
          absl::StrCat("cannot write the scores to ", path_ == kStdout ? "stdout" : path_, ": ",
                       std::generic_category().message(error))};
}

}  // namespace tensorkeep::data
