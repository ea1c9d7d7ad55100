#include "cli/output/progress.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "cli/output/numbers.h"

namespace tensorkeep::cli {
namespace {

constexpr int kMinBarWidth = 8;
constexpr int kMaxBarWidth = 30;
// Left for the title, the percentage and the details, so that the bar keeps its size as they vary.
constexpr int kTextWidth = 69;

constexpr absl::Duration kRedrawInterval = absl::Milliseconds(50);
constexpr absl::Duration kMinLineInterval = absl::Seconds(1);
constexpr absl::Duration kMaxLineInterval = absl::Seconds(30);

std::string Bar(double fraction, int width) {
  const int filled = static_cast<int>(fraction * width);
  return absl::StrCat("[", std::string(filled, '#'), std::string(width - filled, '-'), "]");
}

}  // namespace

std::string Render(const ProgressLine& line, std::optional<int> width) {
  const double fraction = std::clamp(line.fraction, 0.0, 1.0);
  const std::string percent = absl::StrFormat("%3d%%", static_cast<int>(fraction * 100));
  if (!width)
    return absl::StrCat(line.title, " ", percent, "  ", absl::StrJoin(line.details, "  "));

  const int bar_width = std::clamp(*width - kTextWidth, kMinBarWidth, kMaxBarWidth);
  std::string text = absl::StrCat(line.title, " ", Bar(fraction, bar_width), " ", percent);
  for (const std::string& detail : line.details) {
    if (std::ssize(text) + 2 + std::ssize(detail) > *width) break;
    absl::StrAppend(&text, "  ", detail);
  }
  return text.substr(0, *width);
}

ProgressBar::ProgressBar(host::Console& console, std::string title, std::string unit,
                         bool important)
    : console_(console), title_(std::move(title)), unit_(std::move(unit)), important_(important) {}

void ProgressBar::Update(absl::Time now, int64_t done, int64_t total,
                         std::vector<std::string> details) {
  if (finished_ || total == skipped_) return;
  if (!start_) start_ = last_shown_ = now;
  ProgressLine line = {title_, static_cast<double>(done) / static_cast<double>(total)};
  if (done >= total) {
    line.details = std::move(details);
    Finish(now - *start_, total, std::move(line));
    return;
  }

  meter_.Observe(now, done);
  const std::optional<int> width = console_.status_width();
  if (width ? now - last_shown_ < kRedrawInterval : !PlainLineIsDue(now, line.fraction)) return;
  last_shown_ = now;
  last_fraction_ = line.fraction;

  // The leading detail comes first; the others are the first to go on a narrow terminal.
  line.details = std::move(details);
  const std::optional<double> rate = meter_.PerSecond();
  const std::optional<absl::Duration> eta = meter_.TimeToReach(total);
  if (rate && eta) {
    line.details.insert(line.details.begin() + (line.details.empty() ? 0 : 1),
                        {absl::StrCat(Abbreviated(*rate), " ", unit_, "/s"), "ETA " + Brief(*eta)});
  }
  if (width) {
    console_.ShowStatus(Render(line, width));
  } else {
    console_.Say(Render(line, width));
  }
}

void ProgressBar::Finish(absl::Duration elapsed, int64_t total, ProgressLine line) {
  finished_ = true;
  if (!important_ && elapsed < kMinLineInterval) return;
  line.details.resize(std::min<size_t>(line.details.size(), 1));
  if (elapsed > absl::ZeroDuration()) {
    const double rate = static_cast<double>(total - skipped_) / absl::ToDoubleSeconds(elapsed);
    line.details.push_back(absl::StrCat(Abbreviated(rate), " ", unit_, "/s"));
    line.details.push_back("took " + Brief(elapsed));
  }
  console_.Say(Render(line, console_.status_width()));
}

bool ProgressBar::PlainLineIsDue(absl::Time now, double fraction) const {
  const bool first_sign = last_fraction_ == 0 && fraction > 0;
  const bool new_tenth = std::floor(fraction * 10) > std::floor(last_fraction_ * 10);
  return now - last_shown_ >= (first_sign || new_tenth ? kMinLineInterval : kMaxLineInterval);
}

std::function<bool(uint64_t, uint64_t)> ShowPass(host::Console& console, const std::string& title,
                                                 const std::stop_token& stop, const char* unit) {
  return [bar = std::make_shared<ProgressBar>(console, title, unit), stop](uint64_t done,
                                                                           uint64_t total) {
    bar->Update(absl::Now(), static_cast<int64_t>(done), static_cast<int64_t>(total));
    return !stop.stop_requested();
  };
}

ProgressDisplay::ProgressDisplay(host::Console& console, const std::string& scoring)
    : training_(console, "Training", "records", /*important=*/true),
      evaluation_(console, scoring, "records") {}

void ProgressDisplay::Update(absl::Time now, const master::Progress& progress) {
  if (progress.endless) return;
  const auto [done, total] = progress.training;
  std::vector<std::string> details;
  if (progress.loss) {
    const int64_t epoch = std::min<int64_t>(done / (total / progress.epochs) + 1, progress.epochs);
    details = {absl::StrFormat("loss %#.4g", *progress.loss),
               absl::StrFormat("epoch %d/%d", epoch, progress.epochs)};
  }
  training_.Skip(progress.resumed_records);
  training_.Update(now, done, total, std::move(details));
  if (done >= total) evaluation_.Update(now, progress.evaluation.done, progress.evaluation.total);
}

}  // namespace tensorkeep::cli
