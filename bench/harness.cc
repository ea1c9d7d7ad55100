#include "bench/harness.h"

#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>

#include "bench/standard_table.h"

namespace tensorkeep::bench {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> MakeTemporaryFolder() {
  std::string pattern = fs::temp_directory_path() / "tensorkeep-bench-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) return absl::ErrnoToStatus(errno, pattern);
  return fs::path(pattern);
}

absl::StatusOr<std::unique_ptr<launcher::ChildProcess>> StartIn(
    const fs::path& folder, const fs::path& program, std::vector<std::string> arguments) {
  return launcher::ChildProcess::Start(
      {program, std::move(arguments), folder / "out", folder / "errors"},
      [](int /*code*/, int /*signal*/) {});
}

absl::StatusOr<nlohmann::json> AwaitJsonLine(launcher::ChildProcess& process,
                                             const fs::path& folder) {
  for (bool ended = false; !ended;) {
    ended = process.AwaitExit(absl::Now() + absl::Milliseconds(10));
    auto json = nlohmann::json::parse(std::ifstream(folder / "out"), nullptr, false);
    if (json.is_object() && !json.contains("error")) return json;
  }
  std::string errors;
  std::getline(std::ifstream(folder / "errors"), errors, '\0');
  return absl::InternalError("a program ended without a result: " + errors);
}

}  // namespace

fs::path SiblingProgram(const std::string& name) {
  return fs::read_symlink("/proc/self/exe").replace_filename(name);
}

size_t ProcessBytes(int pid, const std::string& field) {
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ":")) return std::stoull(line.substr(field.size() + 1)) << 10;
  }
  return 0;
}

double ProcessCpuSeconds(int pid) {
  clockid_t clock = 0;
  timespec used = {};
  if (clock_getcpuclockid(pid, &clock) == 0) clock_gettime(clock, &used);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(used));
}

absl::StatusOr<std::unique_ptr<Cluster>> Cluster::Start(std::vector<std::string> flags) {
  auto cluster = std::make_unique<Cluster>();
  TK_ASSIGN_OR_RETURN(cluster->folder_, MakeTemporaryFolder());
  flags.insert(flags.begin(), {"cluster", "--json", "--job-dir", cluster->job_dir()});
  cluster->arguments_ = std::move(flags);
  TK_RETURN_IF_ERROR(cluster->Launch());
  return cluster;
}

absl::Status Cluster::Launch() {
  fs::remove(folder_ / "out");
  TK_ASSIGN_OR_RETURN(master_, StartIn(folder_, SiblingProgram("tensorkeep"), arguments_));
  TK_ASSIGN_OR_RETURN(const auto ready, AwaitJsonLine(*master_, folder_));
  address_ = ready.at("address");
  for (const auto& node : ready.at("nodes")) {
    if (node.at("role") == "ps") shard_pids_.push_back(node.at("pid"));
  }
  return absl::OkStatus();
}

absl::Status Cluster::Relaunch(const std::vector<std::string>& more_flags) {
  Kill();
  arguments_.insert(arguments_.end(), more_flags.begin(), more_flags.end());
  return Launch();
}

void Cluster::Kill() {
  master_.reset();
  // An orphan may stay a zombie, but one without memory is out of the way.
  while (ShardBytes("VmRSS") > 0) absl::SleepFor(absl::Milliseconds(10));
  shard_pids_.clear();
}

std::map<int32_t, int> Cluster::Running(const std::string& role) const {
  const auto status = nlohmann::json::parse(std::ifstream(job_dir() / "status.json"));
  std::map<int32_t, int> pids;
  for (const auto& node : status.at("nodes")) {
    if (node.at("role") != role || node.at("state") != "Running") continue;
    if (!node.at("pid").is_null()) pids[node.at("id")] = node.at("pid");
  }
  return pids;
}

absl::Status Cluster::KillShard(int32_t shard) const {
  const int pid = Running("ps")[shard];
  if (pid == 0) return absl::NotFoundError("the shard is not running");
  if (kill(pid, SIGKILL) != 0) return absl::ErrnoToStatus(errno, "cannot kill the shard");
  while (kill(pid, 0) == 0) absl::SleepFor(absl::Microseconds(200));
  return absl::OkStatus();
}

absl::Status Cluster::Control(std::vector<std::string> words) const {
  TK_ASSIGN_OR_RETURN(const fs::path folder, MakeTemporaryFolder());
  const absl::Cleanup remove = [&] { fs::remove_all(folder); };
  words.insert(words.end(), {"--json", "--job-dir", job_dir()});
  TK_ASSIGN_OR_RETURN(const auto process,
                      StartIn(folder, SiblingProgram("tensorkeep"), std::move(words)));
  return AwaitJsonLine(*process, folder).status();
}

void Cluster::ResetPeakMemory() const {
  for (const int pid : shard_pids_) std::ofstream(absl::StrCat("/proc/", pid, "/clear_refs")) << 5;
}

Cluster::~Cluster() {
  Kill();
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

size_t Cluster::ShardBytes(const std::string& field) const {
  size_t total = 0;
  for (const int pid : shard_pids_) total += ProcessBytes(pid, field);
  return total;
}

double Cluster::CpuSeconds() const {
  double total = ProcessCpuSeconds(getpid());
  for (const int pid : shard_pids_) total += ProcessCpuSeconds(pid);
  return total;
}

absl::Status FillRows(Client& client, const Tensor& table, size_t first, size_t count) {
  const std::vector<float> zeros(kStandardBatch * kStandardDim);
  for (size_t done = 0; done < count; done += kStandardBatch) {
    const auto ids = IdsOfRows(first + done, std::min(kStandardBatch, count - done));
    const auto values = std::span(zeros).first(ids.size() * kStandardDim);
    TK_RETURN_IF_ERROR(client.Push(Update().Assign(table, ids, values)).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<double> MeasureFloorMs(const fs::path& program) {
  TK_ASSIGN_OR_RETURN(const fs::path folder, MakeTemporaryFolder());
  const absl::Cleanup remove = [&] { fs::remove_all(folder); };
  TK_ASSIGN_OR_RETURN(const auto process, StartIn(folder, program, {}));
  TK_ASSIGN_OR_RETURN(const auto result, AwaitJsonLine(*process, folder));
  return result.at("floor_ms").get<double>();
}

double StolenSeconds() {
  std::ifstream stat("/proc/stat");
  std::string label;
  double ticks = 0;
  stat >> label;
  for (int field = 0; field < 8; ++field) stat >> ticks;
  return ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace tensorkeep::bench
