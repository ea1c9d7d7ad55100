#include "client/shard_set.h"

#include <algorithm>

#include "proto/cluster.pb.h"
#include "proto/convert.h"
#include "proto/methods.h"
#include "proto/shard.pb.h"
#include "proto/shard_convert.h"
#include "rpc/retry.h"

namespace tensorkeep::client {
namespace {

absl::StatusOr<ClusterInfo> AskMaster(const std::shared_ptr<rpc::Channel>& master,
                                      absl::Time deadline, const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(const auto reply,
                      rpc::CallWithRetries<v1::GetClusterReply>(master, proto::methods::kGetCluster,
                                                                v1::Empty(), deadline, stop));
  TK_ASSIGN_OR_RETURN(const ClusterSettings settings, proto::FromProto(reply.settings()));
  if (reply.shard_addresses_size() != settings.shard_count) {
    return absl::InternalError("its list of shards is incomplete");
  }
  return ClusterInfo{settings,
                     {reply.shard_addresses().begin(), reply.shard_addresses().end()},
                     reply.incarnation(),
                     reply.first_version(),
                     reply.steps_are_planned()};
}

}  // namespace

absl::Status RolledBackError(Version first_version) {
  return absl::AbortedError(absl::StrCat(
      "since this client connected, the job has started again from version ", first_version,
      " (a rollback, a new shard count or a new run), and holds no later push; connect again"));
}

ShardSet::ShardSet(const ClusterInfo& cluster, std::stop_token stop, Credentials credentials)
    : settings_(cluster.settings),
      incarnation_(cluster.incarnation),
      steps_are_planned_(cluster.steps_are_planned),
      stop_(std::move(stop)),
      credentials_(std::move(credentials)),
      channels_(cluster.shard_addresses.size()) {
  SetAddresses(cluster.shard_addresses);
}

absl::StatusOr<std::unique_ptr<ShardSet>> ShardSet::Discover(std::shared_ptr<rpc::Channel> master,
                                                             absl::Time deadline,
                                                             std::stop_token stop) {
  const absl::StatusOr<ClusterInfo> cluster = AskMaster(master, deadline, stop);
  const bool refused =
      absl::IsUnauthenticated(cluster.status()) || absl::IsResourceExhausted(cluster.status());
  const char* doubt = refused ? "" : " (is the job running?)";
  TK_RETURN_IF_ERROR(
      WithContext(cluster.status(), "cannot connect to a master at " + master->address() + doubt));
  auto shards = std::make_unique<ShardSet>(*cluster, std::move(stop), master->credentials());
  shards->master_ = std::move(master);
  return shards;
}

absl::Status ShardSet::Run(std::span<ShardCall> calls, absl::Time deadline) {
  std::vector<ShardCall*> pending;
  for (ShardCall& call : calls) pending.push_back(&call);
  const auto error_of = [](const ShardCall& failed) {
    return WithContext(failed.call.status, absl::StrCat("shard ", failed.shard, " at ",
                                                        failed.call.channel->address()));
  };
  for (rpc::Backoff backoff(deadline, stop_);;) {
    std::vector<rpc::Call> attempts;
    for (ShardCall* call : pending) {
      call->call.channel = ChannelTo(call->shard);
      ++call->attempts;
      attempts.push_back(std::move(call->call));
    }
    rpc::RunCalls(attempts, deadline, stop_);
    for (size_t i = 0; i < pending.size(); ++i) pending[i]->call = std::move(attempts[i]);

    std::erase_if(pending, [](const ShardCall* call) {
      return call->call.status.ok() || call->call.status.code() == call->tolerated;
    });
    if (pending.empty()) return absl::OkStatus();
    for (const ShardCall* call : pending) {
      if (!rpc::IsTransient(call->call.status)) return error_of(*call);
    }
    const bool again = pending.front()->repeatable && backoff.Pause();
    TK_RETURN_IF_ERROR(RefreshAddresses(deadline));  // If not for this loop, for the caller's.
    if (!again) return error_of(*pending.front());
  }
}

absl::StatusOr<Version> ShardSet::AwaitVersion(Version version, absl::Time deadline) {
  v1::PullRequest nothing;
  *nothing.mutable_at() = proto::ToProto(ReadAt::Minimum(version));
  TK_ASSIGN_OR_RETURN(const auto replies,
                      AskAll<v1::PullReply>(proto::methods::kPull, nothing, deadline));
  const Version lowest = std::ranges::min_element(replies, {}, &v1::PullReply::version)->version();
  NoteReachedByAll(lowest);
  return lowest;
}

void ShardSet::NoteReachedByAll(Version version) {
  Version known = reached_by_all_;
  while (known < version && !reached_by_all_.compare_exchange_weak(known, version)) {
  }
}

std::shared_ptr<rpc::Channel> ShardSet::ChannelTo(int32_t shard) const {
  const base::MutexLock lock(mutex_);
  return channels_[shard];
}

absl::Status ShardSet::RefreshAddresses(absl::Time deadline) {
  if (!master_) return absl::OkStatus();
  // Without an answer the old addresses are still the best guess, and the shard's error is the one
  // to report.
  const auto cluster =
      AskMaster(master_, std::min(deadline, absl::Now() + absl::Seconds(1)), stop_);
  if (!cluster.ok()) return absl::OkStatus();
  if (cluster->incarnation != incarnation_ || cluster->settings.shard_count != size()) {
    return RolledBackError(cluster->first_version);
  }
  SetAddresses(cluster->shard_addresses);
  return absl::OkStatus();
}

void ShardSet::SetAddresses(const std::vector<std::string>& addresses) {
  const base::MutexLock lock(mutex_);
  for (size_t shard = 0; shard < channels_.size(); ++shard) {
    if (!channels_[shard] || channels_[shard]->address() != addresses[shard]) {
      channels_[shard] = std::make_shared<rpc::Channel>(
          addresses[shard], ShardServerName(incarnation_, static_cast<int32_t>(shard)),
          credentials_);
    }
  }
}

}  // namespace tensorkeep::client
