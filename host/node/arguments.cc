#include "host/node/arguments.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <concepts>
#include <functional>
#include <limits>
#include <utility>

#include "base/text.h"
#include "core/placement.h"

namespace tensorkeep::host {
namespace {

using RestoreKind = checkpoint::RestoreOptions::Kind;

// A flag that is bound to a field.
struct NodeFlag {
  std::string name;
  std::string value;  // The field's, as text. Empty: the flag is left out.
  std::function<bool(const std::string&)> set;  // False for a value that the field cannot take.
  bool is_switch = false;
  bool required = false;
};

NodeFlag Required(NodeFlag flag) {
  flag.required = true;
  return flag;
}

NodeFlag Text(const char* name, std::string& field) {
  return {name, field, [&field](const std::string& text) { return !(field = text).empty(); }};
}

NodeFlag Switch(const char* name, bool& field) {
  return {name, field ? "true" : "",
          [&field](const std::string& text) { return absl::SimpleAtob(text, &field); },
          /*is_switch=*/true};
}

template <std::integral T>
NodeFlag Number(const char* name, T& field, T low = 0, T high = std::numeric_limits<T>::max()) {
  return {name, absl::StrCat(field), [=, &field](const std::string& text) {
            return absl::SimpleAtoi(text, &field) && field >= low && field <= high;
          }};
}

template <class T>
NodeFlag Choice(const char* name, T& field, const std::vector<T>& choices,
                std::string (*name_of)(T)) {
  return {name, name_of(field), [=, &field](const std::string& text) {
            const auto found = std::ranges::find(choices, text, name_of);
            if (found != choices.end()) field = *found;
            return found != choices.end();
          }};
}

std::string RestoreKindName(RestoreKind kind) {
  if (kind == RestoreKind::kResume) return "resume";
  return kind == RestoreKind::kNewRun ? "new-run" : "weights-only";
}

std::vector<NodeFlag> NodeFlags(int32_t& id, std::string& master, job::Endpoints& endpoints) {
  return {Required(Number("--id", id)),
          Required(Text("--master", master)),
          Text("--listen-host", endpoints.host),
          Text("--advertise-host", endpoints.advertised_host),
          Number("--port", endpoints.port, 0, UINT16_MAX),
          Number("--health-port", endpoints.health_port, 0, UINT16_MAX),
          Number("--metrics-port", endpoints.metrics_port, 0, UINT16_MAX)};
}

std::vector<NodeFlag> FlagsOf(WorkerArguments& worker) {
  return NodeFlags(worker.id, worker.master_address, worker.endpoints);
}

std::vector<NodeFlag> FlagsOf(ShardArguments& shard) {
  ps::ShardServerOptions& options = shard.options;
  std::vector<NodeFlag> flags = NodeFlags(options.shard, options.master_address, shard.endpoints);
  flags.insert(
      flags.end(),
      {Required(Choice("--mode", options.settings.mode, {Mode::kSync, Mode::kAsync}, ModeName)),
       Number("--ps", options.settings.shard_count, 1, int32_t{kPartitionCount}),
       Number("--seed", options.settings.seed),
       Switch("--staleness-modulation", options.settings.staleness_modulation),
       Number("--incarnation", options.incarnation),
       Number("--launch", options.launch),
       Text("--job-dir", options.job_dir),
       Text("--checkpoint-dir", options.checkpoint_dir),
       Choice("--durability", options.durability,
              {Durability::kNone, Durability::kProcess, Durability::kDisk}, DurabilityName),
       Number("--log-limit", options.log_limit),
       Number("--memory-budget", options.memory_budget),
       Text("--spill-dir", options.spill_dir),
       Number("--cache-bytes", options.cache_bytes),
       Switch("--own-container", shard.own_container),
       Number("--orphan-seconds", shard.orphan_seconds),
       Switch("--new-log", options.new_log),
       Number("--replica", options.replica, 0, kReplicas - 1),
       Switch("--has-standbys", options.has_standbys),
       Number("--standby-epoch", options.standby_epoch),
       Switch("--moved", options.moved),
       Switch("--incoming", options.incoming),
       Switch("--checkpoints-at-master", options.checkpoints_at_master)});
  if (!options.restore) return flags;
  flags.insert(flags.end(),
               {Choice("--restore", options.restore->kind,
                       {RestoreKind::kResume, RestoreKind::kNewRun, RestoreKind::kWeightsOnly},
                       RestoreKindName),
                Text("--restore-from", options.restore->job_dir),
                Number("--restore-version", options.restore->version)});
  return flags;
}

std::vector<std::string> WriteFlags(const char* command, const std::vector<NodeFlag>& flags) {
  std::vector<std::string> words = {command};
  for (const NodeFlag& flag : flags) {
    if (flag.value.empty()) continue;
    words.push_back(flag.is_switch ? flag.name : absl::StrCat(flag.name, "=", flag.value));
  }
  return words;
}

// Takes "--name=value", "--name value", and a switch's "--name".
absl::Status ReadFlags(std::span<const std::string> words, std::vector<NodeFlag> flags) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    const size_t equals = word->find('=');
    const auto flag = std::ranges::find(flags, word->substr(0, equals), &NodeFlag::name);
    if (flag == flags.end()) {
      return absl::InvalidArgumentError("unexpected argument " + base::Quote(*word));
    }
    std::string value = "true";
    if (equals != std::string::npos) {
      value = word->substr(equals + 1);
    } else if (!flag->is_switch) {
      if (++word == words.end()) return absl::InvalidArgumentError(flag->name + " needs a value");
      value = *word;
    }
    if (!flag->set(value)) {
      return absl::InvalidArgumentError(flag->name + " cannot be " + base::Quote(value));
    }
    flag->required = false;
  }
  const auto missing = std::ranges::find_if(flags, &NodeFlag::required);
  if (missing == flags.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(missing->name + " is required");
}

}  // namespace

std::vector<std::string> ToWords(ShardArguments shard) {
  return WriteFlags(kShardCommand, FlagsOf(shard));
}

std::vector<std::string> ToWords(WorkerArguments worker) {
  return WriteFlags(kWorkerCommand, FlagsOf(worker));
}

absl::StatusOr<ShardArguments> ParseShardArguments(std::span<const std::string> words) {
  ShardArguments shard = {.options = {.restore = checkpoint::RestoreOptions(), .new_log = false}};
  TK_RETURN_IF_ERROR(ReadFlags(words, FlagsOf(shard)));
  if (shard.options.restore->job_dir.empty()) shard.options.restore.reset();
  return shard;
}

absl::StatusOr<WorkerArguments> ParseWorkerArguments(std::span<const std::string> words) {
  WorkerArguments worker;
  TK_RETURN_IF_ERROR(ReadFlags(words, FlagsOf(worker)));
  return worker;
}

}  // namespace tensorkeep::host
