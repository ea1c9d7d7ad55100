#include "cli/output/terminal.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/utf8.h"
#include "cli/output/job_json.h"

namespace tensorkeep::cli {
namespace {

constexpr int kUsualWidth = 80;
// A line that wraps cannot be erased, so leave room for the cursor and an echoed "^C".
constexpr int kMargin = 3;
constexpr const char* kEraseToLineEnd = "\x1b[K";

bool StderrIsTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

bool Write(std::FILE* file, const std::string& text) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

// A terminal would obey the control characters in a name or a message, even U+0080 to U+009F.
std::string WithControlsSpelled(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view before = text;
    const uint32_t code = base::ConsumeCharacter(text).value_or(U'?');
    const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    if (control && code != '\n' && code != '\t') {
      absl::StrAppendFormat(&shown, "\\x%02x", code);
    } else {
      shown += before.substr(0, before.size() - text.size());
    }
  }
  return shown;
}

}  // namespace

Terminal::Terminal(bool json) : json_(json), interactive_(StderrIsTerminal()) {}

std::optional<int> Terminal::status_width() const {
  if (!interactive_) return std::nullopt;
  winsize size = {};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return std::max((known ? size.ws_col : kUsualWidth) - kMargin, 0);
}

void Terminal::ShowStatus(const std::string& line) {
  Write(stderr, absl::StrCat("\r", line, kEraseToLineEnd));
  status_shown_ = true;
}

void Terminal::Say(const std::string& text) {
  ClearStatus();
  Write(stderr, WithControlsSpelled(text) + "\n");
}

bool Terminal::PrintResult(const std::string& text) {
  if (!json_) return PrintVerbatim(WithControlsSpelled(text));
  return PrintVerbatim(job_dir_.empty() ? text : WithJobDir(text, job_dir_));
}

bool Terminal::PrintVerbatim(const std::string& text) {
  ClearStatus();
  result_printed_ = true;
  if (take_result_) take_result_(text);
  if (take_result_ || Write(stdout, text + "\n")) return true;
  Say("error: cannot write to stdout: " + std::generic_category().message(errno));
  return false;
}

void Terminal::PrintFailure(const std::string& error, const std::string& log) {
  if (json_ && !result_printed_) std::ignore = PrintResult(FailureJson(error, log));
}

ExitCode Terminal::Interrupted(master::ConditionType state, const std::string& message,
                               std::optional<Version> saved) {
  Say(message);
  if (json_ && !result_printed_) std::ignore = PrintResult(InterruptedJson(state, message, saved));
  return ExitCode::kFailed;
}

void Terminal::ClearStatus() {
  if (std::exchange(status_shown_, false)) Write(stderr, absl::StrCat("\r", kEraseToLineEnd));
}

}  // namespace tensorkeep::cli
