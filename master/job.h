#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "checkpoint/log/incarnation.h"
#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/store.h"
#include "data/score_writer.h"
#include "job/description.h"
#include "launcher/launcher.h"
#include "master/resume/resume_plan.h"
#include "master/runtime/model_check.h"
#include "master/state/job_events.h"
#include "master/state/job_shape.h"
#include "master/state/job_status.h"
#include "master/state/progress.h"
#include "master/workload.h"
#include "metrics/metrics_entry.h"
#include "rpc/server/server.h"
#include "tensorkeep/status.h"

// Runs a job's master, from its first node to its last.
namespace tensorkeep::master {

// Where a job that takes updates keeps them.
struct JobStorage {
  checkpoint::CheckpointStore store;  // The caller holds its job lock.
  CheckpointPolicy policy;
  checkpoint::CheckpointMirror* mirror = nullptr;  // May be null.
};

// What the user asked for, and what hosting has worked out from that and the job directory.
struct JobOptions {
  job::Description description;  // With the endpoints and the worker count that hold now.
  // A job without storage uses only its incarnation's settings and origin.
  ResumePlan resume;
  StartingPoint start;
  std::optional<JobStorage> storage;
  std::optional<Workload> workload;  // Empty unless the workers run a built-in model.
  ScoreTrial trial;                  // Empty unless a built-in model is trained.
  launcher::NodeInfo master;         // This process.
  Credentials credentials;           // Loaded from the description's files.
  std::string page;                  // The URL of the status page, which the caller serves.
  std::string resuming_command = "the same command";
  bool logs_go_with_pods = false;
  uint64_t machine_memory = 0;  // In bytes, if all shards run on this machine.
};

// How a running job reports to its host. Each function may be empty.
struct JobObserver {
  // When clients can connect: at first, and again after each rollback.
  std::function<void(const JobStatus&)> on_ready;
  // Several times a second, once clients can connect.
  std::function<void(const Progress&)> on_progress;
  std::function<void(const Evaluation&)> on_evaluation;
  // Each loss and evaluation, even in a job that keeps no metrics files.
  std::function<void(const metrics::MetricsEntry&)> on_metrics;
  std::function<void(const StatusEvent&)> on_event;
  // Several times a second, and last when the job has ended.
  std::function<void(const JobStatus&)> on_status;
  // Each permanent checkpoint, on any thread.
  std::function<void(const checkpoint::Manifest&)> on_checkpoint;
  // Each call that the master has served, on any thread.
  rpc::CallObserver on_call;
};

// What a job takes from its surroundings. The functions are called on RunJob's thread.
struct JobEnvironment {
  launcher::Launcher& launcher;
  // What a node runs. The incarnation has the master's address.
  std::function<launcher::NodeCommand(const action::StartNode&, const checkpoint::Incarnation&)>
      command;
  std::stop_token interruption;
  std::stop_token preemption;  // Requested before `interruption`, if SIGTERM is the cause.
  std::function<absl::Time()> clock = absl::Now;
  JobObserver observer;
  data::ScoreWriter* scores = nullptr;  // For a job that predicts. The caller finishes it.
  // May be empty. Passes on the owner's requests that came by another way than the Control service.
  std::function<void(absl::FunctionRef<absl::Status(const ControlRequest&)>)> take_requests;
};

struct JobResult {
  JobOutcome outcome;
  JobHistory past;
  std::string log_tail;  // The end of the log of the node that the failure came from.
};

// Runs the job to its end, through any rollbacks. When it returns, every node is gone.
JobResult RunJob(const JobOptions& options, const JobEnvironment& environment);

}  // namespace tensorkeep::master
