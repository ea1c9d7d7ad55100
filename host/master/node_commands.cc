#include "host/master/node_commands.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <utility>

#include "base/system.h"
#include "core/worker_environment.h"
#include "host/node/arguments.h"

namespace tensorkeep::host {
namespace {

// The longest that Kubernetes waits before it replaces a Job's pod.
constexpr absl::Duration kLongestJobBackOff = absl::Minutes(10);

ShardArguments ArgumentsOfShard(const job::Description& job, const std::filesystem::path& job_dir,
                                const master::action::StartNode& start,
                                const checkpoint::Incarnation& incarnation) {
  ShardArguments shard = {.options = {.shard = start.node.id,
                                      .settings = incarnation.settings,
                                      .master_address = incarnation.address,
                                      .restore = incarnation.origin_to_load(),
                                      .incarnation = incarnation.id,
                                      .launch = start.launch,
                                      .memory_budget = job.nodes.memory_budget,
                                      .replica = start.node.replica,
                                      .has_standbys = job.nodes.standbys > 0,
                                      .standby_epoch = start.standby_epoch},
                          .own_container = job.nodes.in_pods};
  ps::ShardServerOptions& options = shard.options;
  options.spill_dir = job.nodes.spill_dir;
  options.cache_bytes = job.nodes.cache_bytes;
  if (options.restore && options.restore->job_dir.empty()) options.restore->job_dir = job_dir;
  if (job.saves()) {
    options.job_dir = job_dir;
    options.checkpoints_at_master = job.storage.unshared;
    options.durability = incarnation.durability;
    const bool is_new = incarnation.state == checkpoint::Incarnation::State::kNew;
    options.new_log = is_new || start.standby_epoch != 0;
    options.moved = incarnation.move.has_value();
    options.incoming = is_new && options.moved;
    options.log_limit = job.storage.log_limit;
    options.checkpoint_dir = job.storage.checkpoint_dir;
  }
  // Pods outlive their master, but not for ever: Kubernetes may have given up on it.
  if (job.nodes.in_pods) {
    shard.orphan_seconds = absl::ToInt64Seconds(kLongestJobBackOff + job.restarts.pending_timeout);
  }
  return shard;
}

launcher::NodeCommand ScriptCommand(const job::Script& script,
                                    const master::action::StartNode& start,
                                    const checkpoint::Incarnation& incarnation) {
  launcher::NodeCommand command = {script.words.front(),
                                   {script.words.begin() + 1, script.words.end()},
                                   {{kAddressVariable, incarnation.address},
                                    {kWorkerIdVariable, absl::StrCat(start.node.id)},
                                    {kRankVariable, absl::StrCat(start.rank)},
                                    {kWorkerCountVariable, absl::StrCat(start.workers)},
                                    {kSeedVariable, absl::StrCat(incarnation.settings.seed)},
                                    {"PYTHONUNBUFFERED", "1"}}};
  // A fixed seed gives a set of strings the same order on every worker.
  if (uint32_t own = 0; !absl::SimpleAtoi(base::EnvironmentVariable("PYTHONHASHSEED"), &own)) {
    command.environment["PYTHONHASHSEED"] = "0";
  }
  return command;
}

}  // namespace

launcher::NodeCommand NodeCommands::For(const master::action::StartNode& start,
                                        const checkpoint::Incarnation& incarnation,
                                        const job::Endpoints& endpoints) const {
  launcher::NodeCommand command;
  if (start.node.role == launcher::Role::kShard) {
    ShardArguments shard = ArgumentsOfShard(description, job_dir, start, incarnation);
    shard.endpoints = endpoints;
    command.arguments = ToWords(std::move(shard));
  } else if (description.runs_script()) {
    command = ScriptCommand(description.script, start, incarnation);
    command.environment.insert(script_environment.begin(), script_environment.end());
  } else {
    command.arguments = ToWords(WorkerArguments{start.node.id, incarnation.address, endpoints});
  }
  command.environment.merge(description.access.credentials.ToEnvironment());
  return command;
}

}  // namespace tensorkeep::host
