#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "host/console.h"
#include "master/state/progress.h"

namespace tensorkeep::cli {

struct ProgressLine {
  std::string title;
  double fraction = 0;
  std::vector<std::string> details;
};

// With a width: a bar, and as many of the first details as fit. Without: plain text.
std::string Render(const ProgressLine& line, std::optional<int> width);

// Shows one piece of work. On a terminal that is a bar. Elsewhere it is a line for each tenth, at
// most one a second and at least one every half minute.
class ProgressBar {
 public:
  // `unit` names what is counted. Work that is over within a second leaves no line behind,
  // unless it is `important`.
  ProgressBar(host::Console& console, std::string title, std::string unit, bool important = false);

  // Work that was done before the bar was shown, and so says nothing of its speed.
  void Skip(int64_t done) { skipped_ = done; }

  void Update(absl::Time now, int64_t done, int64_t total, std::vector<std::string> details = {});

 private:
  void Finish(absl::Duration elapsed, int64_t total, ProgressLine line);
  bool PlainLineIsDue(absl::Time now, double fraction) const;

  host::Console& console_;
  const std::string title_;
  const std::string unit_;
  const bool important_;

  master::RateMeter meter_;
  std::optional<absl::Time> start_;
  int64_t skipped_ = 0;
  absl::Time last_shown_;
  double last_fraction_ = 0;
  bool finished_ = false;
};

// A callback that draws a bar for a pass over bytes, or other units. It returns false, which ends
// the pass, after a request to `stop`.
std::function<bool(uint64_t done, uint64_t total)> ShowPass(host::Console& console,
                                                            const std::string& title,
                                                            const std::stop_token& stop = {},
                                                            const char* unit = "bytes");

// Shows training, and then evaluation.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(host::Console& console, const std::string& scoring = "Evaluating");

  void Update(absl::Time now, const master::Progress& progress);

 private:
  ProgressBar training_;
  ProgressBar evaluation_;
};

}  // namespace tensorkeep::cli
