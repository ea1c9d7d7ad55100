#include "job/description.h"

namespace tensorkeep::job {

std::string CleanPodsName(CleanPods policy) {
  if (policy == CleanPods::kRunning) return "running";
  return policy == CleanPods::kAll ? "all" : "none";
}

std::string SuccessPolicyName(SuccessPolicy policy) {
  return policy == SuccessPolicy::kChief ? "chief" : "all-workers";
}

std::optional<SuccessPolicy> Description::success_policy() const {
  return runs_script() ? std::optional(script.success) : std::nullopt;
}

ClusterSettings Description::cluster_settings() const {
  const ClusterSettings usual;
  return {.mode = run.given.mode.value_or(usual.mode),
          .shard_count = nodes.shards,
          .seed = run.given.seed.value_or(usual.seed),
          .staleness_modulation = run.given.staleness_modulation};
}

}  // namespace tensorkeep::job
