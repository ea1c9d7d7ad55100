#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/stage.h"
#include "launcher/node.h"
#include "master/state/job_status.h"
#include "master/state/nodes/shard_roles.h"
#include "master/state/tasks/evaluation_queue.h"
#include "master/state/tasks/task_plan.h"
#include "metrics/accumulator.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

// What happens to a job, and what the master decides to do about it.
namespace tensorkeep::master {
namespace event {

struct Created {
  absl::Time now;
  std::string address;  // The master's.
};

struct NodeStarted {
  launcher::NodeInfo info;
  int32_t launch = 0;  // That process may have exited by now.
};

struct NodeExited {
  launcher::NodeExit exit;
};

// One process of a shard. What an earlier one says changes nothing.
struct ShardLaunch {
  int32_t shard = 0;
  int32_t launch = 0;
  int32_t replica = 0;
};

struct ShardRegistered {
  ShardLaunch from;
  Version version = 0;
  std::string address;
};

// What a primary says of its standby.
struct StandbyReport {
  int64_t epoch = 0;
  bool in_step = false;
  std::string lost;  // Why it has given up on it. May be empty.
  int64_t lag_bytes = 0;
};

struct ShardHeard {
  ShardLaunch from;
  Version version = 0;
  bool wants_checkpoint = false;
  bool preempted = false;
  std::optional<ShardSize> size;
  std::string standby_address;  // From a standby that has loaded.
  std::optional<StandbyReport> standby;
};

// The process has closed its connection, so it is dead or dying.
struct ShardHungUp {
  ShardLaunch from;
};

struct MoveProgressed {
  int64_t rows_moved = 0;
  int64_t rows = 0;
};

// The incoming shards hold this version, and the old ones have stopped at it.
struct MoveReady {
  Version version = 0;
};

// The copying is over. Unless the job has switched, the old shards serve again.
struct MoveStopped {
  absl::Status error;
};

struct WorkerHeard {
  int32_t worker = 0;
  bool leaving = false;
};

// The logs cannot bring every shard back.
struct LogLost {
  std::optional<ShardLaunch> from;  // Empty if it is the shards that disagree.
  std::string cause;
};

// What the shards hold, once all have come up.
struct Reconciled {
  Version version = 0;    // That every shard has reached.
  TaskPosition tasks;     // Of a job with a plan.
  ShardPositions shards;  // Of a job without a plan.
};

struct TaskWanted {
  int32_t worker = 0;
};

struct TaskFinished {
  int32_t worker = 0;
  TaskId task;
  int64_t records = 0;
  std::optional<double> loss_sum;  // Of a training task, unless its pushes were in already.
  std::optional<metrics::MetricsAccumulator> metrics;  // Of an evaluation task.
  std::vector<float> scores;                           // In place of metrics, if the job predicts.
};

struct TaskFailed {
  int32_t worker = 0;
  TaskId task;
  absl::Status error;
};

// The shards have frozen a version. Pushes may go on while the checkpoint is written.
struct CheckpointFrozen {
  Version version = 0;
};

struct CheckpointCommitted {
  Version version = 0;
  absl::Duration load_time;    // What a shard may take to load it.
  bool slots_pending = false;  // The shards had slots of the next step, which only their logs hold.
  absl::Status mirrored;
  bool tensors_pending = false;  // Only their logs say that a tensor was declared or dropped.
};

struct CheckpointFailed {
  absl::Status error;
};

// Something went wrong beside a checkpoint that stands.
struct CheckpointWarned {
  absl::Status error;
};

struct ScoresDelivered {};

struct BestTagged {};

// What a Feed has for an endless plan.
struct Fed {
  int64_t batches = 0;                     // Since the run's start.
  std::optional<int64_t> resumed_records;  // Only the first time.
  FeedStatus status;
};

struct FeedTold {
  bool warning = false;
  std::string reason;
  std::string message;
};

// A Feed has a question for a script's workers.
struct FileAsked {};

struct ModelChecked {
  absl::Status verdict;  // OUT_OF_RANGE if it has diverged.
};

struct DigestComputed {
  std::string digest;
};

struct ActionFailed {
  absl::Status error;
};

struct MetricsPublished {
  std::string run;
  int32_t stage = 0;
  std::map<std::string, double> metrics;
};

struct ScaleRequested {
  int32_t workers = 0;
};

struct ReshardRequested {
  int32_t shards = 0;
};

struct RestartRequested {
  launcher::NodeId node;
};

// The job is to save what it has and end.
struct Interrupted {
  bool preempted = false;  // By its machine, and not by its owner.
};

struct TimePassed {
  absl::Duration elapsed;  // Without the master's own pauses.
  absl::Time now;
};

}  // namespace event

// What an owner may ask of a running job.
using ControlRequest =
    std::variant<event::ScaleRequested, event::RestartRequested, event::ReshardRequested>;

using Event = std::variant<
    event::Created, event::NodeStarted, event::NodeExited, event::ShardRegistered,
    event::ShardHeard, event::WorkerHeard, event::LogLost, event::Reconciled, event::TaskWanted,
    event::TaskFinished, event::TaskFailed, event::CheckpointFrozen, event::CheckpointCommitted,
    event::CheckpointFailed, event::ScoresDelivered, event::ModelChecked, event::DigestComputed,
    event::ActionFailed, event::ScaleRequested, event::RestartRequested, event::Interrupted,
    event::TimePassed, StageRequest, GroupRequest, event::MetricsPublished, event::CheckpointWarned,
    event::BestTagged, event::ShardHungUp, event::ReshardRequested, event::MoveProgressed,
    event::MoveReady, event::MoveStopped, event::Fed, event::FeedTold, event::FileAsked>;

namespace action {

// Answered by NodeStarted and, in the end, NodeExited; or by ActionFailed.
struct StartNode {
  launcher::NodeId node;
  int32_t launch = 0;         // How many processes have had its place before.
  int32_t rank = 0;           // Of a worker.
  int32_t workers = 0;        // How many the job has now.
  int64_t standby_epoch = 0;  // Unless 0, the node is the standby of that epoch.
};

// To be stored, and only then told to the shard's processes: all before any later action.
struct AssignRoles {
  int32_t shard = 0;
  ShardRoles roles;
};

// The next shards to be started in this pair of replicas are incoming ones, of a new incarnation.
struct BeginMove {
  int32_t pair = 0;
  int32_t shards = 0;
};

// Answered by MoveProgressed, perhaps by MoveReady, and in the end by MoveStopped.
struct CopyShards {
  std::vector<std::string> addresses;  // Of the incoming shards.
};

// After MoveReady: the incoming shards are the job's from now on.
struct SwitchShards {
  Version version = 0;
};

// In place of SwitchShards, at any point.
struct StopCopying {};

// No process is left in the pair of replicas that does not serve.
struct ClearOtherPair {};

// Answered by NodeExited.
struct EndNode {
  launcher::NodeId node;
  bool by_force = true;
};

// A shard's process has gone, so calls to its address are in vain.
struct ForgetShard {
  int32_t shard = 0;
};

// Finds out what the shards hold, and finishes what an earlier master left half done on them.
// Answered by Reconciled, LogLost or ActionFailed.
struct Reconcile {};

// The shards hold this version, and may take updates from now on.
struct AdmitClients {
  Version version = 0;
};

// The worker has a task now, or is to stop.
struct AnswerWorker {
  static constexpr int32_t kAll = -1;

  int32_t worker = 0;
};

// Answered by CheckpointFrozen and then CheckpointCommitted, or at any point by CheckpointFailed.
struct TakeCheckpoint {
  bool temporary = false;
  bool hold = false;        // Keeps it from being removed until ReleaseCheckpoint.
  bool last = false;        // The shards take no update after it.
  bool early_stop = false;  // It ends a run that was cut short, and is tagged as such.

  bool operator==(const TakeCheckpoint&) const = default;
};

// Moves the tag of the best version. Answered by BestTagged or ActionFailed.
struct TagBest {
  Version version = 0;
};

// Lets go of a checkpoint that was held, and removes it if it is temporary.
struct ReleaseCheckpoint {
  Version version = 0;
};

struct ReportLoss {
  Version version = 0;
  int64_t records = 0;  // Trained on in this run.
  double loss = 0;
};

struct ReportEvaluation {
  Evaluation evaluation;
  int64_t records = 0;  // Trained on in this run.
};

// Answered by ScoresDelivered or ActionFailed.
struct DeliverScores {
  int64_t first_record = 0;
  std::vector<float> scores;
};

// An event has been added to the job's status.
struct Announce {
  StatusEvent event;
};

// Answered by ModelChecked.
struct CheckModel {};

// Answered by DigestComputed or ActionFailed.
struct ComputeDigest {
  ReadAt at;
};

}  // namespace action

using Action =
    std::variant<action::StartNode, action::EndNode, action::ForgetShard, action::Reconcile,
                 action::AdmitClients, action::AnswerWorker, action::TakeCheckpoint,
                 action::ReleaseCheckpoint, action::ReportLoss, action::ReportEvaluation,
                 action::DeliverScores, action::Announce, action::ComputeDigest, action::CheckModel,
                 action::TagBest, action::AssignRoles, action::BeginMove, action::CopyShards,
                 action::SwitchShards, action::StopCopying, action::ClearOtherPair>;
using Actions = std::vector<Action>;

}  // namespace tensorkeep::master
