#include "tests/chaos/support/watched_job.h"

#include <absl/strings/str_format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>

#include "master/runtime/status_file.h"
#include "tests/support/process.h"

namespace tensorkeep::chaos {

WatchedJob::WatchedJob(const Arguments& command, bool mirrored)
    : command_(command + Arguments{"--job-dir", store_.job_dir(), "--json"}) {
  if (mirrored) command_ = command_ + Arguments{"--checkpoint-dir", mirror_dir()};
  Resume();
}

void WatchedJob::Resume() {
  master_ = std::make_unique<Program>(command_);
  status_ = {};
}

const master::JobStatus& WatchedJob::status() {
  const absl::StatusOr<std::optional<master::JobStatus>> read = master::ReadStatus(store_);
  EXPECT_EQ(read.status(), absl::OkStatus());
  const master::JobStatus latest = read.value_or(std::nullopt).value_or(master::JobStatus());
  for (const master::Condition& condition : latest.conditions) reasons_.insert(condition.reason);
  for (const master::StatusEvent& event : latest.events) reasons_.insert(event.reason);
  // A master that has ended the job lists no pid for itself.
  const std::optional<int> writer = PidOf(latest, {launcher::Role::kMaster, 0});
  if (writer ? writer == master_->pid() : !status_.nodes.empty() || master_->ended()) {
    status_ = latest;
  }
  return status_;
}

bool WatchedJob::Await(const std::function<bool(const master::JobStatus&)>& condition) {
  bool holds = false;
  const bool in_time = Eventually([&] {
    const bool ended = master_->ended();
    holds = condition(status());
    return holds || ended || ::testing::Test::HasFailure();
  });
  EXPECT_TRUE(in_time) << "the job is stuck\n" << Report();
  return holds;
}

bool WatchedJob::AwaitRunning() {
  return Await([](const master::JobStatus& status) {
    return status.state() == master::ConditionType::kRunning;
  });
}

int WatchedJob::AwaitExit() {
  Await([this](const master::JobStatus&) { return master_->ended(); });
  master_->Signal(SIGKILL);
  const int code = master_->Wait();
  status();
  return code;
}

bool WatchedJob::Owns(int pid) const {
  const std::string parent = absl::StrCat("\nPPid:\t", master_->pid(), "\n");
  const bool related =
      pid == master_->pid() ||
      FileContent(absl::StrCat("/proc/", pid, "/status")).find(parent) != std::string::npos;
  // Asked last: until the master has ended, no other process can have had its pid.
  return related && !ProcessIsGone(pid) && !master_->ended();
}

std::string WatchedJob::Report() {
  Program status({"status", "--job-dir", store_.job_dir()});
  Program logs({"logs", "--job-dir", store_.job_dir(), "--tail", "12"});
  status.Wait();
  logs.Wait();
  const std::string said = master_->errors();
  return absl::StrFormat("%s\n%s\nThe master's last words:\n%s", status.output(), logs.output(),
                         said.substr(said.size() - std::min<size_t>(said.size(), 2000)));
}

std::optional<int> PidOf(const master::JobStatus& status, launcher::NodeId node) {
  const auto found = std::ranges::find(status.nodes, node, &master::NodeStatus::node);
  return found == status.nodes.end() ? std::nullopt : found->pid;
}

}  // namespace tensorkeep::chaos
