#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

namespace tensorkeep::cli {

enum class ExitCode : uint8_t { kDone = 0, kFailed = 1, kBadInput = 2 };

// A command's result goes to stdout, once. Everything else goes to stderr, where a terminal also
// has a status line that is redrawn in place. Control characters, other than tabs and line ends,
// are shown as "\x1b". For one thread at a time.
class Console {
 public:
  explicit Console(bool json);

  bool json() const { return json_; }

  // The width for the status line. Empty if stderr cannot show one.
  std::optional<int> status_width() const;
  void ShowStatus(const std::string& line);

  // Replaces the status line with `text` and a line end.
  void Say(const std::string& text);

  // False, after saying why, if stdout does not take it.
  [[nodiscard]] bool PrintResult(const std::string& text);
  // The same for what a node wrote, with its colours.
  [[nodiscard]] bool PrintVerbatim(const std::string& text);

  // From now on results go there, and not to stdout. Null undoes it.
  void DivertResult(std::function<void(const std::string&)> take) {
    take_result_ = std::move(take);
  }

  // From now on a result in JSON says where the job is kept.
  void NameJobDir(std::string path) { job_dir_ = std::move(path); }

  // Reports that the command has ended with work left, which is no error.
  ExitCode Interrupted(const std::string& message, const std::string& json);

  // Reports the error and returns `code`. With --json it is the result too, unless one was printed.
  ExitCode Fail(ExitCode code, const std::string& error, const std::string& log = "");

 private:
  void ClearStatus();

  const bool json_;
  const bool terminal_;
  std::string job_dir_;
  bool status_shown_ = false;
  bool result_printed_ = false;
  std::function<void(const std::string&)> take_result_;
};

}  // namespace tensorkeep::cli
