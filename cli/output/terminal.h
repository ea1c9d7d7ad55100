#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "host/console.h"

namespace tensorkeep::cli {

using host::ExitCode;

// The console of a command. Its result goes to stdout, once. Everything else goes to stderr, where
// a terminal also has the status line. Control characters, other than tabs and line ends, are shown
// as "\x1b".
class Terminal final : public host::Console {
 public:
  // With `json` each result is one JSON object, and a failure is a result too.
  explicit Terminal(bool json);

  bool json() const { return json_; }

  void Say(const std::string& text) override;
  std::optional<int> status_width() const override;
  void ShowStatus(const std::string& line) override;

  [[nodiscard]] bool PrintResult(const std::string& text) override;
  // Prints a result with its control characters, such as the colours in a node's log.
  [[nodiscard]] bool PrintVerbatim(const std::string& text);
  void PrintFailure(const std::string& error, const std::string& log) override;
  ExitCode Interrupted(master::ConditionType state, const std::string& message,
                       std::optional<Version> saved) override;

  void DivertResult(std::function<void(const std::string&)> take) override {
    take_result_ = std::move(take);
  }
  void NameJobDir(std::string path) override { job_dir_ = std::move(path); }

 private:
  void ClearStatus();

  const bool json_;
  const bool interactive_;
  std::string job_dir_;
  bool status_shown_ = false;
  bool result_printed_ = false;
  std::function<void(const std::string&)> take_result_;
};

}  // namespace tensorkeep::cli
