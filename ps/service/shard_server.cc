#include "ps/service/shard_server.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <iostream>
#include <thread>

#include "base/address.h"
#include "base/time.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "ps/memory/process_memory.h"
#include "ps/recovery/recovery.h"
#include "ps/service/move_service.h"
#include "ps/service/shard_service.h"
#include "ps/standby/replica.h"
#include "ps/standby/role_watch.h"
#include "rpc/files/remote_file_system.h"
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
  if (const std::optional<ShardStats::Spill>& spill = stats.spill) {
    v1::SpillReport& report = *vitals.mutable_spill();
    for (const ShardStats::Tensor& tensor : stats.tensors) {
      report.set_cold_rows(report.cold_rows() + static_cast<int64_t>(tensor.cold_blocks));
    }
    report.set_disk_bytes(static_cast<int64_t>(spill->disk_bytes));
    report.set_hit_rate(1 - (static_cast<double>(spill->misses) /
                             static_cast<double>(std::max<uint64_t>(spill->lookups, 1))));
    report.set_read_seconds(spill->read_seconds /
                            static_cast<double>(std::max<uint64_t>(spill->reads, 1)));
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

  bool is_standby() const { return replica && !replica->is_primary(); }

  v1::HeartbeatRequest::Shard Identity() const {
    v1::HeartbeatRequest::Shard who;
    who.set_id(options.shard);
    who.set_incarnation(options.incarnation);
    who.set_replica(options.replica);
    who.set_launch(options.launch);
    return who;
  }

  // Waits for no update, save or file.
  v1::HeartbeatRequest Vitals() const {
    v1::HeartbeatRequest request;
    v1::HeartbeatRequest::Shard& vitals = *request.mutable_shard() = Identity();
    // First, so that the version that goes with a registration has all that was replayed.
    const bool listens = registered;
    if (listens)
      *(is_standby() ? vitals.mutable_standby_address() : vitals.mutable_address()) = address;
    const Shard* shard = ready;
    vitals.set_version(shard != nullptr ? shard->version() : recovered_version.load());
    vitals.set_wants_checkpoint(shard != nullptr && shard->log().WantsCheckpoint());
    vitals.set_preempted(preempted);
    if (listens && replica) replica->Report(vitals);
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

  base::FileSystem& OpenFiles() {
    if (!options.checkpoints_at_master) return base::LocalFileSystem();
    return remote_files.emplace(
        std::make_shared<rpc::Channel>(options.master_address, "", options.credentials),
        options.job_dir, checkpoint::CheckpointStore::SharedFolders(), base::LocalFileSystem());
  }

  absl::Status Recover() {
    absl::StatusOr<RecoveredShard> result =
        RecoverShard(options, recovered_version, {.fs = OpenFiles()});
    if (IsLostLog(result.status())) {
      v1::HeartbeatRequest request = Vitals();
      request.mutable_shard()->set_lost_log(std::string(result.status().message()));
      // The loss is the error to return, whether the master hears of it or not.
      TellMaster<v1::HeartbeatReply>(proto::methods::kHeartbeat, request).IgnoreError();
    }
    TK_ASSIGN_OR_RETURN(recovered, std::move(result));
    // A standby may refuse nothing that its primary has taken.
    if (options.standby_epoch == 0) ImposeBudget();
    ready = recovered.shard.get();
    return absl::OkStatus();
  }

  void ImposeBudget() const {
    recovered.shard->memory().Impose(options.memory_budget,
                                     std::bind_front(MemoryUsedOf, options.memory_budget));
  }

  std::vector<rpc::Method> Methods() {
    Shard& shard = *recovered.shard;
    std::vector<rpc::Method> methods = ShardMethods(shard);
    std::ranges::move(
        MoveMethods(shard, outflow.emplace(shard), options.incoming, options.credentials),
        std::back_inserter(methods));
    if (!options.has_standbys) {
      methods.push_back({proto::methods::kReplicate, [](rpc::ServerCall&) {
                           return absl::UnavailableError("this process is no standby");
                         }});
      return methods;
    }
    replica.emplace(shard, Replica::Options{options.replica, options.standby_epoch,
                                            ShardServerName(options.incarnation, options.shard),
                                            options.credentials, [this] { ImposeBudget(); },
                                            [this] { heartbeat->Hurry(); }});
    return replica->Guard(std::move(methods));
  }

  void Assume(const v1::Roles& roles) {
    const absl::Status assumed = replica.value().Assume(roles);
    if (assumed.ok()) return;
    // Its log is whole, so a successor can recover from that.
    std::cerr << "shard " << options.shard << " cannot take over: " << assumed << "\n";
    std::abort();
  }

  absl::Status Serve() {
    Shard& shard = *recovered.shard;
    const Version version = shard.version();
    TK_ASSIGN_OR_RETURN(server,
                        rpc::Server::Start(options.listen_address, Methods(),
                                           {ShardServerName(options.incarnation, options.shard),
                                            options.credentials, options.observer}));
    address = base::WithHost(server->address(), options.advertised_host);
    if (options.durability != Durability::kNone) {
      log_watcher = std::jthread(WatchLog, std::ref(shard));
    }
    freeze_watcher = base::Periodically(absl::Seconds(1), [&shard](const std::stop_token&) {
      shard.rounds().ExpireFreeze(absl::Now());
    });
    // Clients are not to find these yet, and their heartbeats tell the master where they are.
    if (options.standby_epoch == 0 && !options.incoming) TK_RETURN_IF_ERROR(Register(version));
    registered = true;
    if (heartbeat) heartbeat->Hurry();
    if (replica) {
      role_watcher = WatchRoles(options.master_address, options.credentials, Identity(),
                                std::bind_front(&State::Assume, this));
    }
    return absl::OkStatus();
  }

  absl::Status Register(Version version) const {
    v1::RegisterShardRequest request;
    request.set_version(version);
    request.set_replica(options.replica);
    request.set_shard(options.shard);
    request.set_address(address);
    request.set_incarnation(options.incarnation);
    request.set_launch(options.launch);
    return WithContext(TellMaster<v1::Empty>(proto::methods::kRegisterShard, request),
                       "cannot register with the master at " + options.master_address);
  }

  void StopServing() {
    if (remote_files) remote_files->Disconnect();
    role_watcher = std::jthread();
    if (recovered.shard) recovered.shard->Stop();
    if (replica) replica->Stop();
    server.reset();
    log_watcher = std::jthread();
    freeze_watcher = std::jthread();
  }

  const ShardServerOptions options;
  std::optional<rpc::RemoteFileSystem> remote_files;
  RecoveredShard recovered;
  std::optional<Outflow> outflow;
  std::optional<Replica> replica;  // In a job with standbys.
  std::unique_ptr<rpc::Server> server;
  std::string address;
  std::jthread log_watcher;
  std::jthread freeze_watcher;
  std::jthread role_watcher;

  // For heartbeats, which end before all the above does.
  std::atomic<Version> recovered_version = 0;
  std::atomic<const Shard*> ready = nullptr;
  std::atomic<bool> registered = false;  // From then on `address` and `replica` are set.
  std::atomic<bool> preempted = false;
  std::atomic<std::chrono::steady_clock::time_point> answered = std::chrono::steady_clock::now();
  std::optional<rpc::Heartbeat> heartbeat;
};

absl::StatusOr<std::unique_ptr<ShardServer>> ShardServer::Start(const ShardServerOptions& options) {
  if ((options.has_standbys || options.standby_epoch != 0) &&
      (!options.has_standbys || options.master_address.empty() || options.job_dir.empty() ||
       options.durability == Durability::kNone)) {
    return absl::InvalidArgumentError("a standby needs a master, a job directory and a log");
  }
  auto state = std::make_unique<State>(options);
  TK_RETURN_IF_ERROR(state->Recover());
  TK_RETURN_IF_ERROR(state->Serve());
  return std::unique_ptr<ShardServer>(new ShardServer(std::move(state)));
}

ShardServer::ShardServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

ShardServer::~ShardServer() = default;

const std::string& ShardServer::address() const { return state_->address; }

ShardStats ShardServer::Stats() const { return state_->recovered.shard->Stats(); }

bool ShardServer::is_standby() const { return state_->is_standby(); }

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
  // A standby's log never counts as whole on its own word.
  return is_standby() ? absl::OkStatus() : state_->recovered.shard->log().Close();
}

}  // namespace tensorkeep::ps
