#include "host/node/run.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <latch>
#include <stop_token>
#include <thread>

#include "base/address.h"
#include "base/time.h"
#include "core/cluster.h"
#include "host/node/ports.h"
#include "host/node/signals.h"
#include "launcher/node.h"
#include "ps/memory/process_memory.h"
#include "ps/service/shard_server.h"
#include "rpc/retry.h"
#include "worker/task_loop.h"

namespace tensorkeep::host {
namespace {

// As a shell reports it, so that the master takes it for a preemption and not for an error.
constexpr auto kEndedBySigterm = static_cast<ExitCode>(128 + SIGTERM);

void SayStarted(launcher::NodeId node, const std::string& master_address) {
  spdlog::info("{} started with pid {} for the master at {}", launcher::NodeName(node), getpid(),
               master_address);
}

ExitCode Failed(const absl::Status& error) {
  spdlog::error("{}", error.ToString());
  const bool outwaited = rpc::IsTransient(error) || absl::IsDeadlineExceeded(error);
  return outwaited ? static_cast<ExitCode>(launcher::kTemporaryFailureCode) : ExitCode::kFailed;
}

// Returns the credentials that the master has passed on.
absl::StatusOr<Credentials> OpenPorts(launcher::NodeId node, const job::Endpoints& endpoints,
                                      NodePorts& ports) {
  TK_ASSIGN_OR_RETURN(Credentials credentials, rpc::CredentialFiles::FromEnvironment().Load());
  // A port that is taken is no reason to fail a job.
  if (const absl::Status opened = ports.Open(node, endpoints, credentials); !opened.ok()) {
    spdlog::warn("{}", opened.ToString());
  }
  return credentials;
}

uint64_t MemoryBudgetOf(const ShardArguments& shard) {
  const int32_t sharing = shard.own_container ? 1
                                              : shard.options.settings.shard_count *
                                                    (shard.options.has_standbys ? 2 : 1);
  const uint64_t given = shard.options.memory_budget;
  return std::min(ps::MappingLimit(),
                  given != 0 ? given : std::max(kLeastMemoryBudget, ps::MemoryLimit() / sharing));
}

// A shard that runs out of memory in spite of its budget would do so again as it replays its log,
// so it ends with an error, which is not relaunched.
[[noreturn]] void EndNamingMemory() {
  try {
    if (const std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
  } catch (const std::bad_alloc&) {
    std::fputs(
        "the shard has run out of memory; its log holds every acknowledged push. Resume the job "
        "with more memory, a higher `ulimit -d` or `ulimit -v`, or more shards\n",
        stderr);
    std::_Exit(static_cast<int>(ExitCode::kFailed));
  } catch (const std::exception& error) {
    spdlog::critical("{}", error.what());
  }
  std::abort();
}

// A shard's first signal asks it to leave, and its second to hurry. One that comes while it is
// still recovering ends it at once, as it has nothing to save.
class ShardSignals {
 public:
  ShardSignals() {
    HoldEndSignals();
    listener_ = std::jthread([this] {
      AwaitEndSignal();
      if (!started_) std::_Exit(static_cast<int>(kEndedBySigterm));
      first_.count_down();
      if (!closing_) AwaitEndSignal();
      hurry_.request_stop();
    });
  }

  ~ShardSignals() {
    started_ = closing_ = true;
    pthread_kill(listener_.native_handle(), SIGINT);
  }

  void AwaitFirst() {
    started_ = true;
    first_.wait();
  }

  std::stop_token hurry() const { return hurry_.get_token(); }

 private:
  std::atomic<bool> started_ = false;
  std::atomic<bool> closing_ = false;
  std::latch first_{1};
  std::stop_source hurry_;
  std::jthread listener_;
};

}  // namespace

ExitCode RunShard(const ShardArguments& shard) {
  ps::ShardServerOptions options = shard.options;
  options.memory_budget = MemoryBudgetOf(shard);
  options.on_spill_error = [](const absl::Status& error) {
    spdlog::error("{}", std::string(error.message()));
    spdlog::default_logger()->flush();
    std::_Exit(launcher::kSpillFailureCode);
  };
  ps::FitReservesTo(options.memory_budget);
  std::set_terminate(EndNamingMemory);
  ShardSignals signals;
  SayStarted({launcher::Role::kShard, shard.options.shard}, shard.options.master_address);
  NodePorts ports;
  absl::StatusOr<Credentials> credentials =
      OpenPorts({launcher::Role::kShard, options.shard}, shard.endpoints, ports);
  if (!credentials.ok()) return Failed(credentials.status());
  options.listen_address = base::JoinAddress(shard.endpoints.host, shard.endpoints.port);
  options.advertised_host = shard.endpoints.advertised_host;
  options.credentials = *std::move(credentials);
  options.observer = ports.call_observer();
  // A pod's successor may start on another node, which sees only what has been synced.
  if (shard.own_container && options.durability == Durability::kProcess) {
    options.durability = Durability::kDisk;
  }
  const absl::StatusOr<std::unique_ptr<ps::ShardServer>> server = ps::ShardServer::Start(options);
  if (!server.ok()) return Failed(server.status());
  spdlog::info("{}; {} on {}", (*server)->DescribeRecovery(),
               options.standby_epoch != 0 ? "standing by" : "serving", (*server)->address());
  monitor::NodeMetrics* const metrics = ports.metrics();
  if (metrics != nullptr) {
    // A standby's pushes and rows would count twice in a sum.
    metrics->WatchShard([&server] {
      return (*server)->is_standby() ? std::nullopt : std::optional((*server)->Stats());
    });
  }
  const absl::Cleanup unwatch = [metrics] {
    if (metrics != nullptr) metrics->WatchShard(nullptr);
  };
  ports.SetReady(true);
  std::jthread orphan_watch = base::Periodically(absl::Seconds(1), [&](const std::stop_token&) {
    if (shard.orphan_seconds == 0 ||
        (*server)->TimeWithoutMaster() < absl::Seconds(shard.orphan_seconds))
      return;
    spdlog::warn("no master has answered for {} s", shard.orphan_seconds);
    kill(getpid(), SIGTERM);
  });
  signals.AwaitFirst();
  orphan_watch = {};
  spdlog::info("asked to end by a signal");
  if (const absl::Status left = (*server)->Leave(signals.hurry()); !left.ok()) {
    spdlog::warn("{}", left.ToString());
  }
  return kEndedBySigterm;
}

ExitCode RunWorker(const WorkerArguments& worker) {
  SayStarted({launcher::Role::kWorker, worker.id}, worker.master_address);
  NodePorts ports;
  absl::Status status =
      OpenPorts({launcher::Role::kWorker, worker.id}, worker.endpoints, ports).status();
  if (!status.ok()) return Failed(status);
  ports.SetReady(true);
  worker::WorkerStats unread;
  status =
      worker::RunTaskLoop(worker.master_address, worker.id,
                          ports.metrics() != nullptr ? ports.metrics()->worker_stats() : unread);
  return status.ok() ? ExitCode::kDone : Failed(status);
}

}  // namespace tensorkeep::host
