#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/log/replicas.h"
#include "core/model_config.h"
#include "job/description.h"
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

// The checkpoint that a job's shards load. Their logs may take them further.
struct StartingPoint {
  Version version = 0;
  absl::Duration load_time;     // What loading may take without counting as a stall.
  std::optional<Version> best;  // Of the run that it belongs to, as tagged.
  bool stopped_early = false;   // That run has ended with it.
};

// What a shard's death costs.
enum class ShardRecovery : uint8_t {
  kReload,    // Nothing, as the job only reads.
  kReplay,    // Nothing, as it has a log.
  kRollBack,  // All since the last checkpoint.
};

// What one incarnation of a job hands to the next.
struct JobHistory {
  JobStatus status;
  int32_t workers = 0;
  Version highest_version = 0;
  int32_t rollbacks = 0;  // Since the job last passed that version.
  std::vector<Evaluation> evaluations;
};

// What one incarnation's state machines start from: the parts of the job's description that they
// act on, and what the job directory and the platform have added.
struct JobShape {
  int32_t shards = 1;
  // With a plan the workers run its tasks. With a success policy they are commands of the user's.
  // With neither there are none, and the job serves until it is interrupted.
  std::optional<TaskPlan> plan;
  std::optional<job::SuccessPolicy> success;
  Objective objective = Objective::kBinary;
  CheckpointPolicy checkpoints;
  int32_t patience = 0;  // In evaluations. 0: the plan is run to its end.
  job::RestartPolicy restarts;
  ShardRecovery recovery = ShardRecovery::kReplay;
  std::string why_roll_back = "--durability none keeps no log";  // For ShardRecovery::kRollBack.
  StartingPoint start;
  bool follows = false;    // A Feed supplies the plan, or one of the script's stages.
  bool only_save = false;  // The job ends as soon as a checkpoint has what the logs hold.
  JobHistory past;
  std::vector<launcher::EarlierNode> survivors;
  // For a job without a plan, whose workers may run a script.
  Mode mode = Mode::kSync;
  ScriptRecord script;
  bool new_logs = true;  // The shards start with nothing beyond their checkpoint.

  bool checks_model = false;  // For divergence, between its training and its last checkpoint.
  std::string resuming_command = "the same command";

  bool has_standbys = false;
  int32_t pair = 0;                                 // Of the shards' replicas.
  std::vector<checkpoint::ReplicaRecord> replicas;  // By shard. Empty: none has had a standby.
  uint64_t machine_memory = 0;                      // That all shards share. 0: they do not.
};

// How an incarnation has ended.
struct JobOutcome {
  enum class Kind : uint8_t {
    kEnded,        // As `status` says.
    kInterrupted,  // Work is left, and `status` is CANCELLED.
    kRollBack,     // It has to start again from its last checkpoint.
    kSaved,        // A checkpoint has all that the logs hold, as `only_save` asked.
  };

  Kind kind = Kind::kEnded;
  absl::Status status;
  std::optional<launcher::NodeId> culprit;  // The node that the failure came from.
  bool failed_while_loading = false;        // The culprit is a shard that was not serving yet.
  std::optional<TaskId> failed_task;
  bool all_saved = false;  // The logs have nothing that is needed beyond the newest checkpoint.

  Version version = 0;
  int64_t records = 0;  // Trained on in this run, through all epochs.
  std::string model_digest;
  std::optional<metrics::Metrics> metrics;  // The last version's.
  std::vector<Evaluation> evaluations;      // All that this command saw finish, by version.
  std::optional<Evaluation> best;           // Only with patience.
  bool stopped_early = false;
};

}  // namespace tensorkeep::master
