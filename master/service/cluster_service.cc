#include "master/service/cluster_service.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <utility>

#include "base/system.h"
#include "base/text.h"
#include "base/time.h"
#include "client/get_model.h"
#include "client/shard_admin.h"
#include "proto/cluster.pb.h"
#include "proto/convert.h"
#include "proto/methods.h"
#include "rpc/unary.h"

namespace tensorkeep::master {
namespace {

constexpr size_t kMaxAddressBytes = 261;  // The longest DNS name, a colon and a port.

constexpr int kChecksPerLease = 15;
constexpr int kSweepsUntilAbandoned = 10;
constexpr absl::Duration kSweepTimeout = absl::Seconds(5);

uint64_t RandomLeaseNumber() { return base::RandomId() >> 32 << 30; }

bool IsHostAndPort(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  return address.size() <= kMaxAddressBytes && colon != std::string::npos && colon > 0 &&
         std::ranges::all_of(address, absl::ascii_isgraph) &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port > 0 && port <= UINT16_MAX;
}

}  // namespace

ClusterService::ClusterService(const ClusterSettings& settings, ClusterServiceOptions options)
    : settings_(settings),
      options_(std::move(options)),
      first_lease_(RandomLeaseNumber()),
      addresses_(settings.shard_count),
      admitted_(options_.admit_at_once),
      sweeper_(base::Periodically(options_.lease_lifetime / kChecksPerLease, [this](const auto&) {
        settings_.mode == Mode::kAsync ? EndLapsedLeases() : CompleteCommits();
      })) {}

std::vector<rpc::Method> ClusterService::Methods() {
  const auto register_shard = [this](const v1::RegisterShardRequest& request,
                                     absl::Time) -> absl::StatusOr<v1::Empty> {
    TK_RETURN_IF_ERROR(RegisterShard(request));
    return v1::Empty();
  };
  const auto get_cluster = [this](const v1::Empty&,
                                  absl::Time deadline) -> absl::StatusOr<v1::GetClusterReply> {
    TK_ASSIGN_OR_RETURN(const ClusterInfo cluster, GetCluster(deadline));
    v1::GetClusterReply reply;
    *reply.mutable_settings() = proto::ToProto(cluster.settings);
    for (const std::string& address : cluster.shard_addresses) reply.add_shard_addresses(address);
    reply.set_incarnation(cluster.incarnation);
    reply.set_first_version(cluster.first_version);
    reply.set_steps_are_planned(cluster.steps_are_planned);
    return reply;
  };
  const auto lease = [this](const v1::Empty&,
                            absl::Time deadline) -> absl::StatusOr<v1::StreamLease> {
    TK_ASSIGN_OR_RETURN(const StreamId stream, LeaseStream(deadline));
    v1::StreamLease reply;
    reply.set_stream(stream);
    return reply;
  };
  const auto release = [this](const v1::StreamLease& request,
                              absl::Time deadline) -> absl::StatusOr<v1::Empty> {
    TK_RETURN_IF_ERROR(ReleaseStream(request.stream(), deadline));
    return v1::Empty();
  };
  const auto renew = [this](const v1::StreamLease& request,
                            absl::Time) -> absl::StatusOr<v1::Empty> {
    TK_RETURN_IF_ERROR(RenewStream(request.stream()));
    return v1::Empty();
  };
  return {
      {proto::methods::kGetWholeModel, std::bind_front(&ClusterService::GetModel, this)},
      rpc::UnaryMethod<v1::StreamLease>(proto::methods::kRenewStream, renew),
      rpc::UnaryMethod<v1::RegisterShardRequest>(proto::methods::kRegisterShard, register_shard),
      rpc::UnaryMethod<v1::Empty>(proto::methods::kGetCluster, get_cluster),
      rpc::UnaryMethod<v1::Empty>(proto::methods::kLeaseStream, lease),
      rpc::UnaryMethod<v1::StreamLease>(proto::methods::kReleaseStream, release)};
}

absl::StatusOr<std::shared_ptr<client::ShardSet>> ClusterService::AwaitShards(absl::Time deadline) {
  std::unique_lock lock(mutex_);
  TK_RETURN_IF_ERROR(AwaitRegistrations(lock, deadline));
  if (!shards_) {
    shards_lost_ = {};
    shards_ =
        std::make_shared<client::ShardSet>(ClusterInfo{settings_, addresses_, options_.incarnation},
                                           shards_lost_.get_token(), options_.credentials);
  }
  return shards_;
}

void ClusterService::ForgetShard(int32_t shard) { SetAddress(shard, ""); }

void ClusterService::SetAddress(int32_t shard, const std::string& address) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(addresses_[shard], address) == address) return;
  shards_lost_.request_stop();
  shards_.reset();
  changed_.notify_all();
}

void ClusterService::AdoptLeases(std::span<const StreamId> streams) {
  const std::lock_guard lock(mutex_);
  for (const StreamId stream : streams) leased_.emplace(stream, 0);
}

void ClusterService::Admit() {
  const std::lock_guard lock(mutex_);
  admitted_ = true;
  changed_.notify_all();
}

absl::Status ClusterService::AwaitAdmission(absl::Time deadline, IncarnationId incarnation) {
  if (incarnation != 0 && incarnation != options_.incarnation) {
    return client::RolledBackError(options_.first_version);
  }
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, absl::ToChronoTime(deadline), [&] { return admitted_ || shut_down_; });
  if (shut_down_) return absl::CancelledError("the job is ending");
  return admitted_ ? absl::OkStatus()
                   : absl::DeadlineExceededError("the shards are still starting");
}

absl::Status ClusterService::OpenStream(StreamId stream, absl::Time deadline) {
  TK_ASSIGN_OR_RETURN(const std::shared_ptr<client::ShardSet> shards, AwaitShards(deadline));
  const std::shared_lock no_cut(cuts_);
  return client::OpenStream(*shards, stream, deadline);
}

absl::StatusOr<int64_t> ClusterService::CloseStream(StreamId stream, absl::Time deadline) {
  TK_ASSIGN_OR_RETURN(const std::shared_ptr<client::ShardSet> shards, AwaitShards(deadline));
  const std::shared_lock no_cut(cuts_);
  return client::CloseStream(*shards, stream, deadline);
}

void ClusterService::WithStreamsHeld(absl::FunctionRef<void()> cut) {
  const std::lock_guard exclusive(cuts_);
  cut();
}

absl::Status ClusterService::GetModel(rpc::ServerCall& call) {
  v1::GetModelRequest request;
  TK_ASSIGN_OR_RETURN(const base::Bytes message, rpc::ReadRequest(call));
  TK_RETURN_IF_ERROR(rpc::Parse(message, request));
  TK_RETURN_IF_ERROR(AwaitAdmission(call.deadline()));
  TK_ASSIGN_OR_RETURN(const std::shared_ptr<client::ShardSet> shards, AwaitShards(call.deadline()));
  const absl::Duration timeout = std::min(call.deadline() - absl::Now(), absl::Minutes(5));
  return client::StreamModel(*shards, std::move(request), timeout, [&](const base::Bytes& chunk) {
    return call.Write(chunk) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
  });
}

void ClusterService::Shutdown() {
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  shards_lost_.request_stop();
  changed_.notify_all();
}

absl::Status ClusterService::RegisterShard(const v1::RegisterShardRequest& request) {
  const int32_t shard = request.shard();
  const std::string& address = request.address();
  if (shard < 0 || shard >= settings_.shard_count) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "there is no shard %d: this job's shards are 0 to %d", shard, settings_.shard_count - 1));
  }
  if (!IsHostAndPort(address)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "shard %d's address must be host:port, not %s", shard, base::Quote(address)));
  }
  if (request.incarnation() != options_.incarnation ||
      (options_.accept_shard &&
       !options_.accept_shard(shard, request.launch(), request.version()))) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job has no more use for this process of shard ", shard));
  }
  SetAddress(shard, address);
  return absl::OkStatus();
}

absl::StatusOr<ClusterInfo> ClusterService::GetCluster(absl::Time deadline) {
  TK_RETURN_IF_ERROR(AwaitAdmission(deadline));
  std::unique_lock lock(mutex_);
  TK_RETURN_IF_ERROR(AwaitRegistrations(lock, deadline));
  return ClusterInfo{settings_, addresses_, options_.incarnation, options_.first_version,
                     options_.steps_are_planned};
}

absl::StatusOr<StreamId> ClusterService::LeaseStream(absl::Time deadline) {
  if (settings_.mode != Mode::kAsync) {
    return absl::FailedPreconditionError(
        "this job runs in sync mode, which has no streams; give each push its step and slot");
  }
  TK_RETURN_IF_ERROR(GetCluster(deadline).status());
  TK_ASSIGN_OR_RETURN(const StreamId stream, ReserveStream());
  // After a failure nobody renews the lease, so whatever was opened gets closed.
  TK_RETURN_IF_ERROR(OpenStream(stream, deadline));
  return stream;
}

absl::Status ClusterService::ReleaseStream(StreamId stream, absl::Time deadline) {
  if (!IsLeased(stream)) {
    return absl::NotFoundError(absl::StrFormat("stream %#x was never leased", stream));
  }
  TK_RETURN_IF_ERROR(AwaitAdmission(deadline));
  {
    const std::lock_guard lock(mutex_);
    if (!leased_.contains(stream)) return absl::OkStatus();  // A repeated call.
  }
  TK_RETURN_IF_ERROR(CloseStream(stream, deadline).status());
  const std::lock_guard lock(mutex_);
  leased_.erase(stream);
  return absl::OkStatus();
}

absl::Status ClusterService::RenewStream(StreamId stream) {
  const std::lock_guard lock(mutex_);
  const auto lease = leased_.find(stream);
  if (lease == leased_.end() || lease->second > kChecksPerLease) {
    return absl::FailedPreconditionError("the lease has ended");
  }
  lease->second = 0;
  return absl::OkStatus();
}

void ClusterService::EndLapsedLeases() {
  std::vector<StreamId> lapsed;
  {
    const std::lock_guard lock(mutex_);
    if (!admitted_) return;
    for (auto& [stream, checks] : leased_) {
      if (++checks > kChecksPerLease) lapsed.push_back(stream);
    }
  }
  // One that cannot be closed now stays lapsed, and is tried again.
  const absl::Time deadline = absl::Now() + kSweepTimeout;
  for (const StreamId stream : lapsed) ReleaseStream(stream, deadline).IgnoreError();
}

void ClusterService::CompleteCommits() {
  if (!AwaitAdmission(absl::InfinitePast()).ok()) return;
  const absl::StatusOr<std::shared_ptr<client::ShardSet>> shards =
      AwaitShards(absl::InfinitePast());
  if (!shards.ok()) return;
  // What cannot be done now is tried again.
  const absl::Time deadline = absl::Now() + kSweepTimeout;
  client::CompleteCommits(**shards, deadline).IgnoreError();
  std::map<Fingerprint, int> sweeps;
  std::vector<Receipt> abandoned;
  for (const Receipt& push :
       client::ListPrepared(**shards, deadline).value_or(std::vector<Receipt>())) {
    // A minibatch is issued again, and its successor commits what is prepared.
    if (push.fingerprint == kNoFingerprint) continue;
    const int seen = (sweeps_prepared_[push.fingerprint] + 1) % kSweepsUntilAbandoned;
    if (sweeps.emplace(push.fingerprint, seen).second && seen == 0) abandoned.push_back(push);
  }
  sweeps_prepared_ = std::move(sweeps);
  client::AbortPrepared(**shards, abandoned, deadline).IgnoreError();
}

absl::StatusOr<StreamId> ClusterService::ReserveStream() {
  const std::lock_guard lock(mutex_);
  if (leased_.size() >= options_.max_leased_streams) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "%d clients hold a stream, which is the limit; close those that have finished pushing",
        leased_.size()));
  }
  return leased_.emplace(LeasedStream(first_lease_ + lease_count_++), 0).first->first;
}

absl::Status ClusterService::AwaitRegistrations(std::unique_lock<std::mutex>& lock,
                                                absl::Time deadline) {
  const auto first_missing = [this] { return std::ranges::find(addresses_, std::string()); };
  changed_.wait_until(lock, absl::ToChronoTime(deadline),
                      [&] { return shut_down_ || first_missing() == addresses_.end(); });
  if (shut_down_) return absl::CancelledError("the job is ending");
  if (first_missing() == addresses_.end()) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrFormat(
      "shard %d has not registered with the master yet", first_missing() - addresses_.begin()));
}

}  // namespace tensorkeep::master
