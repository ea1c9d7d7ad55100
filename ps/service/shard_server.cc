#include "ps/service/shard_server.h"

#include <absl/time/clock.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "base/address.h"
#include "base/time.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "ps/memory/process_memory.h"
#include "ps/recovery/recovery.h"
#include "ps/service/shard_service.h"
#include "rpc/heartbeat.h"
#include "rpc/retry.h"

namespace tensorkeep::ps {
namespace {

constexpr absl::Duration kMasterTimeout = absl::Seconds(60);
constexpr absl::Duration kLogEvictionPeriod = absl::Milliseconds(10);
constexpr int kEvictionsPerWatch = 10;
constexpr absl::Duration kLeavingPeriod = absl::Milliseconds(50);

// An error here costs only disk space or time, and the next checkpoint tries again.
void WatchLog(const std::stop_token& stop, Shard& shard) {
  shard.log().Trim().IgnoreError();
  for (int64_t turn = 1; base::PauseFor(kLogEvictionPeriod, stop); ++turn) {
    shard.log().Evict();
    if (turn % kEvictionsPerWatch == 0) shard.log().Watch().IgnoreError();
  }
}

void AddSize(const ShardStats& stats, v1::HeartbeatRequest::Shard& vitals) {
  for (const ShardStats::Tensor& tensor : stats.tensors) {
    if (tensor.is_table) vitals.set_rows(vitals.rows() + static_cast<int64_t>(tensor.blocks));
  }
  // In whole MiB, so that an idle job's status does not keep changing.
  vitals.set_memory_bytes(static_cast<int64_t>(OwnMemoryBytes() >> 20 << 20));
  vitals.set_memory_budget(static_cast<int64_t>(stats.memory_budget));
}

}  // namespace

struct ShardServer::State {
  explicit State(ShardServerOptions launched_with) : options(std::move(launched_with)) {
    if (has_master())
      heartbeat.emplace(
          options.master_address, [this] { return Vitals(); }, options.credentials,
          [this](const auto&, const auto&) { answered = std::chrono::steady_clock::now(); });
  }

  ~State() { StopServing(); }

  bool has_master() const { return !options.master_address.empty(); }

  // Waits for no update, save or file.
  v1::HeartbeatRequest Vitals() const {
    v1::HeartbeatRequest request;
    v1::HeartbeatRequest::Shard& vitals = *request.mutable_shard();
    vitals.set_id(options.shard);
    vitals.set_incarnation(options.incarnation);
    vitals.set_launch(options.launch);
    const Shard* shard = ready;
    vitals.set_version(shard != nullptr ? shard->version() : recovered_version.load());
    vitals.set_wants_checkpoint(shard != nullptr && shard->log().WantsCheckpoint());
    vitals.set_preempted(preempted);
    if (registered) vitals.set_address(address);
    if (shard != nullptr) AddSize(shard->Stats(), vitals);
    return request;
  }

  template <class Reply, class Request>
  absl::Status TellMaster(const char* method, const Request& request) const {
    if (!has_master()) return absl::OkStatus();
    absl::Status status =
        rpc::CallWithRetries<Reply>(
            std::make_shared<rpc::Channel>(options.master_address, "", options.credentials), method,
            request, absl::Now() + kMasterTimeout, {})
            .status();
    if (!rpc::IsTransient(status) && !absl::IsDeadlineExceeded(status)) return status;
    return absl::UnavailableError(status.message());
  }

  absl::Status Recover() {
    absl::StatusOr<RecoveredShard> result = RecoverShard(options, recovered_version);
    if (IsLostLog(result.status())) {
      v1::HeartbeatRequest request = Vitals();
      request.mutable_shard()->set_lost_log(std::string(result.status().message()));
      // The loss is the error to return, whether the master hears of it or not.
      TellMaster<v1::HeartbeatReply>(proto::methods::kHeartbeat, request).IgnoreError();
    }
    TK_ASSIGN_OR_RETURN(recovered, std::move(result));
    recovered.shard->memory().Impose(options.memory_budget,
                                     std::bind_front(MemoryUsedOf, options.memory_budget));
    ready = recovered.shard.get();
    return absl::OkStatus();
  }

  absl::Status Serve() {
    Shard& shard = *recovered.shard;
    v1::RegisterShardRequest request;
    request.set_version(shard.version());
    TK_ASSIGN_OR_RETURN(server,
                        rpc::Server::Start(options.listen_address, ShardMethods(shard),
                                           {ShardServerName(options.incarnation, options.shard),
                                            options.credentials, options.observer}));
    address = base::WithHost(server->address(), options.advertised_host);
    if (options.durability != Durability::kNone) {
      log_watcher = std::jthread(WatchLog, std::ref(shard));
    }
    freeze_watcher = base::Periodically(absl::Seconds(1), [&shard](const std::stop_token&) {
      shard.rounds().ExpireFreeze(absl::Now());
    });
    request.set_shard(options.shard);
    request.set_address(address);
    request.set_incarnation(options.incarnation);
    request.set_launch(options.launch);
    TK_RETURN_IF_ERROR(WithContext(TellMaster<v1::Empty>(proto::methods::kRegisterShard, request),
                                   "cannot register with the master at " + options.master_address));
    registered = true;
    return absl::OkStatus();
  }

  void StopServing() {
    if (recovered.shard) recovered.shard->Stop();
    server.reset();
    log_watcher = std::jthread();
    freeze_watcher = std::jthread();
  }

  const ShardServerOptions options;
  RecoveredShard recovered;
  std::unique_ptr<rpc::Server> server;
  std::string address;
  std::jthread log_watcher;
  std::jthread freeze_watcher;

  // For heartbeats, which end before all the above does.
  std::atomic<Version> recovered_version = 0;
  std::atomic<const Shard*> ready = nullptr;
  std::atomic<bool> registered = false;  // From then on `address` is constant.
  std::atomic<bool> preempted = false;
  std::atomic<std::chrono::steady_clock::time_point> answered = std::chrono::steady_clock::now();
  std::optional<rpc::Heartbeat> heartbeat;
};

absl::StatusOr<std::unique_ptr<ShardServer>> ShardServer::Start(const ShardServerOptions& options) {
  auto state = std::make_unique<State>(options);
  TK_RETURN_IF_ERROR(state->Recover());
  TK_RETURN_IF_ERROR(state->Serve());
  return std::unique_ptr<ShardServer>(new ShardServer(std::move(state)));
}

ShardServer::ShardServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

ShardServer::~ShardServer() = default;

const std::string& ShardServer::address() const { return state_->address; }

ShardStats ShardServer::Stats() const { return state_->recovered.shard->Stats(); }

absl::Duration ShardServer::TimeWithoutMaster() const {
  return absl::FromChrono(std::chrono::steady_clock::now() - state_->answered.load());
}

std::string ShardServer::DescribeRecovery() const { return state_->recovered.description; }

absl::Status ShardServer::Leave(const std::stop_token& hurry) {
  state_->preempted = true;
  while (state_->heartbeat) {
    const absl::StatusOr<v1::HeartbeatReply> reply = state_->heartbeat->Send(hurry);
    if (!reply.ok() || reply->dismissed() || !base::PauseFor(kLeavingPeriod, hurry)) break;
  }
  state_->StopServing();
  return state_->recovered.shard->log().Close();
}

}  // namespace tensorkeep::ps
