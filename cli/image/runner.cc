#include "cli/image/runner.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <utility>

#include "launcher/child_process.h"

namespace tensorkeep::cli {
namespace {

constexpr absl::Duration kImageAnswerTime = absl::Seconds(30);
constexpr absl::Duration kImageCleanUpTime = absl::Seconds(5);
constexpr absl::Duration kImagePollPeriod = absl::Milliseconds(20);

// Follows a builder's output in a file. The builder cannot be given stderr by its path: a socket
// has none, and a file would be written at two offsets.
class ImageToolOutput {
 public:
  ImageToolOutput(const std::filesystem::path& log, bool shown)
      : file_(log, std::ios::binary), shown_(shown) {}

  const std::string& tail() const { return tail_; }

  std::string LastLine() const {
    const absl::string_view text = absl::StripTrailingAsciiWhitespace(tail_);
    return std::string(text.substr(text.find_last_of("\r\n") + 1));
  }

  // Takes one piece at a time, so that a flood cannot hold up Ctrl-C. False if there was none.
  bool Read() {
    std::array<char, kPieceBytes> piece;
    file_.clear();
    const auto size = static_cast<size_t>(file_.read(piece.data(), piece.size()).gcount());
    if (shown_) std::fwrite(piece.data(), 1, size, stderr);
    tail_.append(piece.data(), size);
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes));
    return size > 0;
  }

  void Finish() {
    for (bool more = true; more;) more = Read();
    if (shown_ && !tail_.empty() && tail_.back() != '\n') std::fputc('\n', stderr);
  }

 private:
  static constexpr size_t kPieceBytes = 64 << 10;
  static constexpr size_t kTailBytes = 4 << 10;

  std::ifstream file_;
  const bool shown_;
  std::string tail_;
};

}  // namespace

ImageToolRunner::ImageToolRunner(std::filesystem::path log, std::stop_token stop)
    : log_(std::move(log)), stop_(std::move(stop)) {}

absl::Status ImageToolRunner::Ask(ImageTool tool, const std::vector<std::string>& arguments) const {
  return Run(tool, arguments, /*shown=*/false).status();
}

absl::StatusOr<std::string> ImageToolRunner::Show(ImageTool tool,
                                                  const std::vector<std::string>& arguments) const {
  return Run(tool, arguments, /*shown=*/true);
}

absl::StatusOr<std::string> ImageToolRunner::Run(ImageTool tool,
                                                 const std::vector<std::string>& arguments,
                                                 bool shown) const {
  if (stop_.stop_requested()) return absl::CancelledError("interrupted");
  if (!std::ofstream(log_)) return absl::InternalError("cannot create " + log_.string());
  ImageToolOutput output(log_, shown);
  const std::string program = ImageToolName(tool);
  std::string failure;  // The child's thread writes it, until the child is destroyed.
  const auto on_exit = [&failure](int code, int signal) {
    if (code != 0) failure = absl::StrCat("exited with code ", code);
    if (signal != 0) failure = absl::StrCat("was killed by signal ", signal);
  };
  const launcher::ChildProcess::Command command = {
      .program = program, .arguments = arguments, .output = log_, .errors = log_, .guarded = true};
  absl::StatusOr<std::unique_ptr<launcher::ChildProcess>> child =
      launcher::ChildProcess::Start(command, on_exit);
  TK_RETURN_IF_ERROR(child.status());

  const absl::Time deadline = shown ? absl::InfiniteFuture() : absl::Now() + kImageAnswerTime;
  bool ended = false;
  while (!ended && !stop_.stop_requested() && absl::Now() < deadline) {
    const absl::Duration pause = output.Read() ? absl::ZeroDuration() : kImagePollPeriod;
    ended = (*child)->AwaitExit(absl::Now() + pause);
  }
  if (!ended) {
    (*child)->Signal(SIGINT);
    (*child)->AwaitExit(absl::Now() + kImageCleanUpTime);
  }
  child->reset();
  output.Finish();

  if (!ended && stop_.stop_requested()) return absl::CancelledError("interrupted");
  const std::string step = absl::StrCat("`", program, " ", arguments.front(), "` ");
  if (!ended) {
    return absl::DeadlineExceededError(
        absl::StrCat(step, "gave no answer in ", absl::FormatDuration(kImageAnswerTime)));
  }
  if (failure.empty()) return output.tail();
  const std::string last = output.LastLine();
  return absl::UnknownError(absl::StrCat(step, failure, last.empty() ? "" : " (" + last + ")"));
}

}  // namespace tensorkeep::cli
