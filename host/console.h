#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "master/state/job_status.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::host {

enum class ExitCode : uint8_t { kDone = 0, kFailed = 1, kBadInput = 2 };

// How hosting speaks to the user, who gets any number of remarks and one result. cli/ implements it
// for a terminal and for --json. Use it from one thread at a time.
class Console {
 public:
  virtual ~Console() = default;

  // Shows a remark, which takes the place of the status line.
  virtual void Say(const std::string& text) = 0;

  // The status line is redrawn in place. Its width is empty if there can be none.
  virtual std::optional<int> status_width() const = 0;
  virtual void ShowStatus(const std::string& line) = 0;

  // False, after saying why, if the result cannot be delivered.
  [[nodiscard]] virtual bool PrintResult(const std::string& text) = 0;
  // For a reader that needs a result in any case: makes the error the result, unless one has been
  // printed. `log` is where to read more, and may be empty.
  virtual void PrintFailure(const std::string& error, const std::string& log) = 0;
  // Reports that the job has ended with work left, which is no error. `saved` is the version of
  // its last checkpoint.
  virtual ExitCode Interrupted(master::ConditionType state, const std::string& message,
                               std::optional<Version> saved) = 0;

  // From now on `take` gets the results. Null undoes that.
  virtual void DivertResult(std::function<void(const std::string&)> take) = 0;
  // From now on a result says where the job is kept.
  virtual void NameJobDir(std::string path) = 0;

  // Prints the result, and returns the exit code.
  ExitCode Succeed(const std::string& result) {
    return PrintResult(result) ? ExitCode::kDone : ExitCode::kFailed;
  }

  // Reports the error, and returns `code`.
  ExitCode Fail(ExitCode code, const std::string& error, const std::string& log = "") {
    Say("error: " + error);
    PrintFailure(error, log);
    return code;
  }
  ExitCode Fail(ExitCode code, const absl::Status& error) {
    return Fail(code, std::string(error.message()));
  }
};

}  // namespace tensorkeep::host
