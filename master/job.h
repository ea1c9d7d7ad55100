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
#include "launcher/launcher.h"
#include "master/resume/succession.h"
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

struct JobOptions {
  // A job without storage uses only its incarnation's settings and origin.
  Succession succession;
  StartingPoint start;
  std::optional<JobStorage> storage;
  // As JobShape's plan and success policy.
  std::optional<Workload> workload;
  std::optional<SuccessPolicy> success;
  ScoreTrial trial;  // Of a built-in model that is trained.
  int32_t workers = 0;
  RestartPolicy restarts;
  launcher::NodeInfo master;  // This process.
  std::string host = "127.0.0.1";
  std::string advertised_host;  // By which others reach the master. Empty: `host`.
  int32_t port = 0;             // 0: the one that the job last had if it is free, or else any.
  Credentials credentials;
  std::string page;  // The URL of the status page, which the caller serves. May be empty.
  std::string resuming_command = "the same command";
};

// Each function may be empty.
struct JobObserver {
  // When clients can connect: at first, and again after each rollback.
  std::function<void(const JobStatus&)> on_ready;
  // From then on, several times a second.
  std::function<void(const Progress&)> on_progress;
  std::function<void(const Evaluation&)> on_evaluation;
  // Each loss and evaluation, even in a job that keeps no metrics files.
  std::function<void(const metrics::MetricsEntry&)> on_metrics;
  std::function<void(const StatusEvent&)> on_event;
  // Several times a second, and last when the job has ended.
  std::function<void(const JobStatus&)> on_status;
  // These two are called on any thread.
  std::function<void(const checkpoint::Manifest&)> on_checkpoint;  // Of each permanent one.
  rpc::CallObserver on_call;
};

// What a job takes from its surroundings. The functions are called on RunJob's thread.
struct JobEnvironment {
  launcher::Launcher& launcher;
  // What a node runs. The incarnation has the master's address.
  std::function<launcher::NodeCommand(const action::StartNode&, const checkpoint::Incarnation&)>
      command;
  std::stop_token interruption;
  std::stop_token preemption;  // If it is that which interrupts the job, requested first.
  std::function<absl::Time()> clock = absl::Now;
  JobObserver observer;
  data::ScoreWriter* scores = nullptr;  // For a job that predicts. The caller finishes it.
  // May be empty. Passes on the owner's requests that came by another way than the Control service.
  std::function<void(absl::FunctionRef<absl::Status(const ControlRequest&)>)> take_requests;
};

struct JobResult {
  JobOutcome outcome;
  JobPast past;
  std::string log_tail;  // The culprit's.
};

// Runs the job to its end, through any rollbacks. When it returns, every node is gone.
JobResult RunJob(const JobOptions& options, const JobEnvironment& environment);

}  // namespace tensorkeep::master
