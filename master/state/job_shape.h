#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model_config.h"
#include "launcher/node.h"
#include "master/state/job_status.h"
#include "master/state/nodes/supervised_node.h"
#include "master/state/rounds/checkpoint_schedule.h"
#include "master/state/stages/script.h"
#include "master/state/tasks/evaluation_queue.h"
#include "master/state/tasks/task_plan.h"
#include "tensorkeep/status.h"

// What a master's state starts from, and what it comes to.
namespace tensorkeep::master {

inline constexpr int32_t kMaxWorkers = 1024;

// When a job of free-standing worker commands has succeeded.
enum class SuccessPolicy : uint8_t {
  kChief,       // Rank 0 has exited with code 0.
  kAllWorkers,  // Every rank has.
};

inline std::string SuccessPolicyName(SuccessPolicy policy) {
  return policy == SuccessPolicy::kChief ? "chief" : "all-workers";
}

// The checkpoint that a job's shards load. Their logs may take them further.
struct StartingPoint {
  Version version = 0;
  absl::Duration load_time;  // What loading may take without counting as a stall.
};

// What a shard's death costs.
enum class ShardRecovery : uint8_t {
  kReload,    // Nothing, as the job only reads.
  kReplay,    // Nothing, as it has a log.
  kRollBack,  // All since the last checkpoint.
};

// What one incarnation of a job hands to the next.
struct JobPast {
  JobStatus status;
  int32_t workers = 0;
  Version highest_version = 0;
  int32_t rollbacks = 0;  // Since the job last passed that version.
  std::vector<Evaluation> evaluations;
};

struct JobShape {
  int32_t shards = 1;
  // With a plan the workers run its tasks. With a success policy they are commands of the user's.
  // With neither there are none, and the job serves until it is interrupted.
  std::optional<TaskPlan> plan;
  std::optional<SuccessPolicy> success;
  Objective objective = Objective::kBinary;
  CheckpointPolicy checkpoints;
  RestartPolicy restarts;
  ShardRecovery recovery = ShardRecovery::kReplay;
  StartingPoint start;
  bool only_settle = false;  // The job ends as soon as a checkpoint has what the logs hold.
  JobPast past;
  std::vector<launcher::Survivor> survivors;
  // For a job without a plan, whose workers may run a script.
  Mode mode = Mode::kSync;
  ScriptRecord script;
  bool new_logs = true;  // The shards start with nothing beyond their checkpoint.

  bool checks_model = false;  // For divergence, between its training and its last checkpoint.
  std::string resuming_command = "the same command";
};

struct JobOutcome {
  enum class Kind : uint8_t {
    kEnded,        // As `status` says.
    kInterrupted,  // With work left. `status` is CANCELLED.
    kRollBack,     // It has to start again from its last checkpoint.
    kSettled,      // All that `only_settle` asked for.
  };

  Kind kind = Kind::kEnded;
  absl::Status status;
  std::optional<launcher::NodeId> culprit;  // The node that the failure came from.
  bool failed_while_loading = false;        // That is a shard that was not serving yet.
  std::optional<TaskId> failed_task;
  bool settled = false;  // The logs have nothing that is needed beyond the newest checkpoint.

  Version version = 0;
  int64_t records = 0;  // Trained on in this run, through all epochs.
  std::string model_digest;
  std::optional<metrics::Metrics> metrics;  // Of the last version.
  std::vector<Evaluation> evaluations;      // All that this command saw finish, by version.
};

}  // namespace tensorkeep::master
