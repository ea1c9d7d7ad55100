#pragma once

#include <absl/time/time.h>

#include "cli/flags/checkpoint.h"
#include "cli/flags/flag_group.h"
#include "core/cluster.h"
#include "core/placement.h"

// Flags that several commands have.
namespace tensorkeep::cli {

inline constexpr double kShortestTimeout = 0.05;  // In seconds.
inline constexpr double kLongestTimeout = 1e9;

template <class T>
auto Into(T& target) {
  return [&target](auto value) { target = value; };
}

template <class T>
std::string WithDefault(const char* help, const T& value) {
  return absl::StrCat(help, " [", value, "]");
}

// `settings` is a ClusterSettings or a GivenSettings.
template <class Settings>
void AddClusterSettings(FlagGroup group, Settings& settings, bool mode_is_required) {
  const ClusterSettings usual;
  const char* mode_help = "sync is reproducible; async never waits";
  group
      .Choice("--mode", "sync|async", settings.mode, {Mode::kSync, Mode::kAsync}, ModeName,
              mode_is_required ? mode_help : WithDefault(mode_help, ModeName(usual.mode)))
      ->required(mode_is_required);
  group.Switch("--staleness-modulation", settings.staleness_modulation,
               "Async mode: divide rates by staleness");
  group.Whole("--seed", "S", uint64_t{0}, UINT64_MAX, Into(settings.seed),
              WithDefault("Seeds all randomness", usual.seed));
}

inline void AddShardCount(FlagGroup group, int32_t& shards) {
  group.Whole("--ps", "N", 1, int{kPartitionCount}, Into(shards),
              WithDefault("Shard processes", shards));
}

inline void AddSeconds(FlagGroup group, const char* name, absl::Duration& duration,
                       const char* help) {
  group.Parsed(name, "SECONDS", absl::StrCat("a number of seconds, from ", kShortestTimeout),
               WithDefault(help, absl::ToInt64Seconds(duration)),
               [&duration](const std::string& text) {
                 double seconds = 0;
                 const bool valid = absl::SimpleAtod(text, &seconds) &&
                                    seconds >= kShortestTimeout && seconds <= kLongestTimeout;
                 duration = absl::Seconds(seconds);
                 return valid;
               });
}

inline void AddMemoryBudget(FlagGroup group, uint64_t& bytes) {
  group.Parsed("--memory-budget", "SIZE", "a size such as 8GiB, from 64MiB",
               "Of each shard [its share of the limit]", [&bytes](const std::string& text) {
                 bytes = ParseByteSize(text).value_or(0);
                 return bytes >= kLeastMemoryBudget;
               });
}

inline void AddDurability(FlagGroup group, Durability& durability, uint64_t& log_limit) {
  group.Choice("--durability", "none|process|disk", durability,
               {Durability::kNone, Durability::kProcess, Durability::kDisk}, DurabilityName,
               WithDefault("What an update survives", DurabilityName(durability)));
  group.Parsed("--log-limit", "SIZE", "a size such as 512MiB",
               "Save at this much log [2x shard; 1GiB+]", [&log_limit](const std::string& text) {
                 log_limit = ParseByteSize(text).value_or(0);
                 return log_limit > 0;
               });
}

}  // namespace tensorkeep::cli
