#pragma once

#include <string>
#include <vector>

#include "host/console.h"

namespace tensorkeep::host {

// Keeps the remarks and the status line, and drops the results.
struct RecordingConsole final : Console {
  void Say(const std::string& text) override { said.push_back(text); }
  std::optional<int> status_width() const override { return 80; }
  void ShowStatus(const std::string& line) override { status = line; }
  bool PrintResult(const std::string&) override { return true; }
  void PrintFailure(const std::string&, const std::string&) override {}
  ExitCode Interrupted(master::ConditionType, const std::string&, std::optional<Version>) override {
    return ExitCode::kFailed;
  }
  void DivertResult(std::function<void(const std::string&)>) override {}
  void NameJobDir(std::string) override {}

  std::vector<std::string> said;
  std::string status;
};

}  // namespace tensorkeep::host
