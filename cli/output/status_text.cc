#include "cli/output/status_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "cli/output/numbers.h"
#include "host/node/ports.h"

namespace tensorkeep::cli {
namespace {

constexpr ptrdiff_t kEventsShown = 10;

std::string StatusTime(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", time, absl::UTCTimeZone());
}

std::string StateHeadline(const master::JobStatus& status) {
  const bool has_reason = status.state() > master::ConditionType::kRunning;
  return absl::StrCat(master::ConditionName(status.state()),
                      has_reason ? " (" + status.conditions.back().reason + ")" : "",
                      " at version ", Grouped(status.version));
}

// Conditions and events share their columns.
std::string TimedLine(absl::Time time, const std::string& kind, const std::string& reason,
                      const std::string& message) {
  std::string line = absl::StrFormat("%-19s  %-16s  %-19s  %s", StatusTime(time), kind, reason,
                                     message.substr(0, message.find('\n')));
  absl::StripTrailingAsciiWhitespace(&line);
  return line;
}

std::string TimedHeading(const char* time, const char* kind) {
  return absl::StrFormat("\n%-19s  %-16s  %-19s  MESSAGE", time, kind, "REASON");
}

std::string EventLine(const master::StatusEvent& event) {
  return TimedLine(event.time, event.warning ? "Warning" : "Normal", event.reason, event.message);
}

std::string DescribeScores(const metrics::ProgressiveMetrics& scores) {
  std::string text;
  if (scores.auc) absl::StrAppendFormat(&text, "AUC %.4f, ", *scores.auc);
  if (scores.logloss) absl::StrAppendFormat(&text, "log loss %.4f, ", *scores.logloss);
  if (scores.rmse) absl::StrAppendFormat(&text, "RMSE %.6g, ", *scores.rmse);
  if (scores.calibration) absl::StrAppendFormat(&text, "calibration %.3f, ", *scores.calibration);
  return absl::StrCat(text, "over the last ", Counted(scores.records, "record"));
}

void AddOverview(const master::JobStatus& status, std::vector<std::string>& lines) {
  const auto add = [&lines](const std::string& name, const std::string& value) {
    lines.push_back(absl::StrFormat("  %-8s %s", name, value));
  };
  if (!status.address.empty()) add("address", status.address);
  if (!status.page.empty() && !status.final()) {
    add("page",
        host::DescribePage(status.page, !status.nodes.empty() && !status.nodes[0].pod.empty()));
  }
  if (status.start_time) add("started", StatusTime(*status.start_time) + " UTC");
  if (status.start_time && status.completion_time) {
    add("ended", absl::StrCat(StatusTime(*status.completion_time), " UTC, after ",
                              Brief(*status.completion_time - *status.start_time)));
  }
  for (const auto& [role, count] : status.counts) {
    if (count.active + count.succeeded + count.failed == 0) continue;
    add(launcher::RoleName(role), absl::StrFormat("%d active, %d succeeded, %d failed",
                                                  count.active, count.succeeded, count.failed));
  }
  if (status.promotions > 0) add("promoted", Counted(status.promotions, "standby"));
  if (status.move) add("moving", DescribeMove(*status.move));
  if (!status.following) return;
  const master::FeedStatus& feed = *status.following;
  add("files", absl::StrFormat("%d saved, %d waiting, %d bad", feed.files_saved, feed.files_waiting,
                               feed.bad_files));
  if (!feed.last_saved.empty()) add("saved", feed.last_saved);
  for (const std::string& error : feed.errors) add("bad", error);
  if (feed.metrics.records > 0) add("scores", DescribeScores(feed.metrics));
}

void AddConditions(const master::JobStatus& status, std::vector<std::string>& lines) {
  if (!status.conditions.empty()) lines.push_back(TimedHeading("SINCE (UTC)", "CONDITION"));
  for (const master::Condition& condition : status.conditions) {
    const std::string name =
        (condition.holds ? "" : "not ") + master::ConditionName(condition.type);
    lines.push_back(TimedLine(condition.since, name, condition.reason, condition.message));
  }
}

void AddNodes(const master::JobStatus& status, std::vector<std::string>& lines) {
  if (status.nodes.empty()) return;
  const bool pods = std::ranges::any_of(status.nodes, [](const master::NodeStatus& node) {
    return !node.pod.empty() || !node.obstacle.empty();
  });
  lines.emplace_back(pods ? "\nNODE          STATE      RESTARTS  POD"
                          : "\nNODE          STATE           PID  RESTARTS");
  for (const master::NodeStatus& node : status.nodes) {
    const std::string pid = node.pid ? absl::StrCat(*node.pid) : "-";
    lines.push_back(
        absl::StrFormat("%-12s  %-9s  ", launcher::NodeName(node.node),
                        master::NodeStateName(node.state)) +
        (pods ? absl::StrFormat("%8d  %s", node.restarts, node.pod.empty() ? "-" : node.pod)
              : absl::StrFormat("%8s  %8d", pid, node.restarts)));
    if (!node.obstacle.empty()) {
      lines.push_back("  " + absl::StrReplaceAll(node.obstacle, {{"\n", "\n  "}}));
    }
  }
}

void AddShardSizes(const master::JobStatus& status, std::vector<std::string>& lines) {
  const auto add = [&lines](const std::string& shard, const std::string& rows,
                            const std::string& memory, const std::string& budget) {
    lines.push_back(absl::StrFormat("%-12s  %15s  %10s  %10s", shard, rows, memory, budget));
  };
  bool has_heading = false;
  for (const master::NodeStatus& node : status.nodes) {
    if (!node.size) continue;
    if (!std::exchange(has_heading, true)) {
      lines.emplace_back();
      add("SHARD", "ROWS", "MEMORY", "BUDGET");
    }
    const auto [rows, memory, budget, spill] = *node.size;
    add(launcher::NodeName(node.node), Grouped(rows), ByteSize(memory),
        budget > 0 ? ByteSize(budget) : "-");
  }
}

void AddSpills(const master::JobStatus& status, std::vector<std::string>& lines) {
  const auto add = [&lines](const auto&... cells) {
    lines.push_back(absl::StrFormat("%-12s  %15s  %15s  %10s  %8s  %9s", cells...));
  };
  bool has_heading = false;
  for (const master::NodeStatus& node : status.nodes) {
    if (!node.size || !node.size->spill) continue;
    if (!std::exchange(has_heading, true)) {
      lines.emplace_back();
      add("SHARD", "ROWS IN MEMORY", "ROWS ON DISK", "DISK", "HIT RATE", "DISK READ");
    }
    const master::SpillStatus& spill = *node.size->spill;
    add(launcher::NodeName(node.node), Grouped(node.size->rows - spill.cold_rows),
        Grouped(spill.cold_rows), ByteSize(spill.disk_bytes),
        absl::StrFormat("%.1f%%", 100 * spill.hit_rate),
        absl::StrFormat("%.2f ms", 1000 * spill.read_seconds));
  }
}

void AddLags(const master::JobStatus& status, std::vector<std::string>& lines) {
  bool has_heading = false;
  for (const master::NodeStatus& node : status.nodes) {
    if (!node.lag_bytes) continue;
    if (!std::exchange(has_heading, true))
      lines.emplace_back("\nSTANDBY       IN STEP         LAG");
    lines.push_back(absl::StrFormat("%-12s  %-7s  %10s", launcher::NodeName(node.node),
                                    node.state == master::NodeState::kRunning ? "yes" : "no",
                                    ByteSize(*node.lag_bytes)));
  }
}

void AddLastEvents(const master::JobStatus& status, std::vector<std::string>& lines) {
  if (!status.events.empty()) lines.push_back(TimedHeading("TIME (UTC)", "EVENT"));
  const auto first = status.events.end() - std::min(std::ssize(status.events), kEventsShown);
  std::transform(first, status.events.end(), std::back_inserter(lines), EventLine);
}

}  // namespace

std::string DescribeMove(const master::MoveStatus& move) {
  return absl::StrCat("from ", move.from, " to ", Counted(move.to, "shard"), ": ",
                      Grouped(move.rows_moved), " of ", Counted(move.rows, "row"));
}

std::string DescribeState(const master::JobStatus& status) {
  std::string text = StateHeadline(status);
  if (status.state() > master::ConditionType::kRunning &&
      !status.conditions.back().message.empty()) {
    text += absl::StrReplaceAll("\n" + status.conditions.back().message, {{"\n", "\n  "}});
  }
  return text;
}

std::string DescribeStatus(const master::JobStatus& status) {
  std::vector<std::string> lines = {DescribeState(status)};
  AddOverview(status, lines);
  AddConditions(status, lines);
  AddNodes(status, lines);
  AddShardSizes(status, lines);
  AddSpills(status, lines);
  AddLags(status, lines);
  AddLastEvents(status, lines);
  return absl::StrJoin(lines, "\n");
}

std::string DescribeStatusChange(const master::JobStatus& before, const master::JobStatus& after,
                                 absl::Time now) {
  const auto is_last_known = [&before](const master::StatusEvent& event) {
    if (before.events.empty()) return false;
    const master::StatusEvent& last = before.events.back();
    return event.time == last.time && event.reason == last.reason && event.message == last.message;
  };
  const auto first = std::find_if(after.events.rbegin(), after.events.rend(), is_last_known).base();
  std::vector<std::string> lines;
  std::transform(first, after.events.end(), std::back_inserter(lines), EventLine);
  if (StateHeadline(after) != StateHeadline(before)) {
    lines.push_back(absl::StrCat(StatusTime(now), "  ", DescribeState(after)));
  }
  return absl::StrJoin(lines, "\n");
}

}  // namespace tensorkeep::cli
