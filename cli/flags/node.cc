#include "cli/flags/node.h"

#include "cli/flags/common.h"
#include "core/cluster.h"

namespace tensorkeep::cli {
namespace {

constexpr const char* kShardCommand = "run-shard";
constexpr const char* kWorkerCommand = "run-worker";

std::string RestoreKindName(checkpoint::RestoreOptions::Kind kind) {
  if (kind == checkpoint::RestoreOptions::Kind::kResume) return "resume";
  return kind == checkpoint::RestoreOptions::Kind::kNewRun ? "new-run" : "weights-only";
}

CLI::App* AddNode(CLI::App& app, const char* name, int32_t& id, std::string& master_address,
                  Endpoints& endpoints) {
  CLI::App& command = *app.add_subcommand(name, "Internal: a master runs this.")->group("");
  FlagGroup group(command, "Node");
  group.Text("--master", "ADDRESS", master_address, "The master's host:port")->required();
  group.Whole("--id", "ID", 0, INT32_MAX, Into(id), "This node's id")->required();
  group.Text("--listen-host", "HOST", endpoints.host, "Where to listen")->take_last();
  group.Text("--advertise-host", "HOST", endpoints.advertised_host, "Its name for others");
  group.Whole("--port", "P", 0, UINT16_MAX, Into(endpoints.port), "For calls");
  group.Whole("--health-port", "P", 0, UINT16_MAX, Into(endpoints.health_port), "For probes");
  group.Whole("--metrics-port", "P", 0, UINT16_MAX, Into(endpoints.metrics_port), "For Prometheus");
  return &command;
}

std::vector<std::string> ArgumentsOfNode(const char* command, int32_t id,
                                         const std::string& master_address,
                                         const Endpoints& endpoints) {
  std::vector<std::string> arguments = {command, absl::StrCat("--id=", id),
                                        "--master=" + master_address,
                                        "--listen-host=" + endpoints.host};
  if (!endpoints.advertised_host.empty()) {
    arguments.push_back("--advertise-host=" + endpoints.advertised_host);
  }
  for (const auto& [flag, port] : {std::pair("--port=", endpoints.port),
                                   {"--health-port=", endpoints.health_port},
                                   {"--metrics-port=", endpoints.metrics_port}}) {
    if (port != 0) arguments.push_back(absl::StrCat(flag, port));
  }
  return arguments;
}

}  // namespace

void AddWorkerCommand(CLI::App& app, WorkerFlags& flags) {
  AddNode(app, kWorkerCommand, flags.id, flags.master_address, flags.endpoints);
}

CLI::App* AddShardCommand(CLI::App& app, ShardFlags& flags, checkpoint::RestoreOptions& restore) {
  using Kind = checkpoint::RestoreOptions::Kind;
  ps::ShardServerOptions& options = flags.options;
  CLI::App* command =
      AddNode(app, kShardCommand, options.shard, options.master_address, flags.endpoints);
  FlagGroup group(*command, "Shard");
  AddClusterSettings(group, options.settings, /*mode_is_required=*/true);
  AddShardCount(group, options.settings.shard_count);
  group.Whole("--incarnation", "I", uint64_t{0}, UINT64_MAX, Into(options.incarnation), "Its id");
  group.Whole("--launch", "N", 0, INT32_MAX, Into(options.launch),
              "Earlier processes of this shard");
  group.Text("--job-dir", "DIR", options.job_dir, "Where to save");
  group.Text("--checkpoint-dir", "DIR", options.checkpoint_dir, "Copies of its checkpoints");
  AddDurability(group, options.durability, options.log_limit);
  AddMemoryBudget(group, options.memory_budget);
  group.Switch("--own-container", flags.own_container,
               "It shares no memory limit, and may be relaunched on another machine");
  group.Whole("--orphan-seconds", "T", int64_t{0}, INT64_MAX, Into(flags.orphan_seconds),
              "Without a master");
  options.new_log = false;
  group.Switch("--new-log", options.new_log, "There is no log to recover");
  group.Text("--restore-from", "DIR", restore.job_dir, "The job directory to load from");
  group.Whole("--restore-version", "V", Version{0}, master::kNever, Into(restore.version),
              "What to load");
  group.Choice("--restore", "KIND", restore.kind,
               {Kind::kResume, Kind::kNewRun, Kind::kWeightsOnly}, RestoreKindName,
               "What to take from it");
  return command;
}

std::vector<std::string> NodeArguments(const ShardFlags& flags) {
  const ps::ShardServerOptions& options = flags.options;
  std::vector<std::string> arguments =
      ArgumentsOfNode(kShardCommand, options.shard, options.master_address, flags.endpoints);
  const auto add = [&](const char* flag, const absl::AlphaNum& value) {
    if (!value.Piece().empty()) arguments.push_back(absl::StrCat(flag, "=", value));
  };
  add("--mode", ModeName(options.settings.mode));
  add("--ps", options.settings.shard_count);
  add("--seed", options.settings.seed);
  if (options.settings.staleness_modulation) arguments.emplace_back("--staleness-modulation");
  add("--incarnation", options.incarnation);
  add("--launch", options.launch);
  add("--job-dir", options.job_dir);
  add("--checkpoint-dir", options.checkpoint_dir);
  add("--durability", DurabilityName(options.durability));
  if (options.log_limit > 0) add("--log-limit", options.log_limit);
  if (options.memory_budget > 0) add("--memory-budget", options.memory_budget);
  if (flags.own_container) arguments.emplace_back("--own-container");
  if (flags.orphan_seconds > 0) add("--orphan-seconds", flags.orphan_seconds);
  if (options.new_log) arguments.emplace_back("--new-log");
  if (const std::optional<checkpoint::RestoreOptions>& restore = options.restore) {
    add("--restore", RestoreKindName(restore->kind));
    add("--restore-from", restore->job_dir);
    add("--restore-version", restore->version);
  }
  return arguments;
}

std::vector<std::string> NodeArguments(const WorkerFlags& flags) {
  return ArgumentsOfNode(kWorkerCommand, flags.id, flags.master_address, flags.endpoints);
}

}  // namespace tensorkeep::cli
