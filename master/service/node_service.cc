#include "master/service/node_service.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "proto/cluster.pb.h"
#include "proto/control.pb.h"
#include "proto/methods.h"
#include "rpc/unary.h"

namespace tensorkeep::master {
namespace {

constexpr int kBeatsPerTimeout = 5;
// A shard's heartbeat also tells its version, and how long its log has grown.
constexpr absl::Duration kLongestShardPeriod = absl::Milliseconds(200);

// A status file with any other number would count as damaged.
int64_t Bounded(int64_t count) { return std::clamp<int64_t>(count, 0, INT64_MAX / 2); }

// A shard without an address may still be loading.
std::optional<ShardSize> SizeOf(const v1::HeartbeatRequest::Shard& shard) {
  if (shard.address().empty()) return std::nullopt;
  ShardSize size = {Bounded(shard.rows()), Bounded(shard.memory_bytes()),
                    Bounded(shard.memory_budget())};
  if (const v1::SpillReport& spill = shard.spill(); shard.has_spill()) {
    const auto finite = [](double value) { return std::isfinite(value) ? value : 0; };
    size.spill = {Bounded(spill.cold_rows()), Bounded(spill.disk_bytes()), finite(spill.hit_rate()),
                  finite(spill.read_seconds())};
  }
  return size;
}

event::ShardHeard HeardOf(const event::ShardLaunch& from,
                          const v1::HeartbeatRequest::Shard& shard) {
  event::ShardHeard heard = {
      from,          shard.version(),        shard.wants_checkpoint(), shard.preempted(),
      SizeOf(shard), shard.standby_address()};
  if (const v1::StandbyReport& report = shard.standby(); shard.has_standby()) {
    heard.standby = {report.epoch(), report.in_step(), report.lost(), Bounded(report.lag_bytes())};
  }
  return heard;
}

void Register(SharedJobState& job, ClusterService& cluster, const event::ShardLaunch& from,
              const v1::HeartbeatRequest::Shard& shard) {
  // Clients do not hear of an incoming shard until the job switches.
  if (job.Read([from](const JobState& state) { return state.IsOfOtherPair(from.replica); })) {
    return job.Post(event::ShardRegistered{from, shard.version(), shard.address()});
  }
  v1::RegisterShardRequest request;
  request.set_shard(shard.id());
  request.set_address(shard.address());
  request.set_incarnation(shard.incarnation());
  request.set_launch(shard.launch());
  request.set_replica(shard.replica());
  request.set_version(shard.version());
  cluster.RegisterShard(request).IgnoreError();  // One that is refused is dismissed.
}

bool HearShard(SharedJobState& job, ClusterService& cluster,
               const v1::HeartbeatRequest::Shard& shard) {
  const event::ShardLaunch from = {shard.id(), shard.launch(), shard.replica()};
  if (!shard.address().empty() &&
      !job.Read([from](const JobState& state) { return state.Serves(from); })) {
    Register(job, cluster, from, shard);
  }
  job.Post(shard.lost_log().empty() ? Event(HeardOf(from, shard))
                                    : event::LogLost{from, shard.lost_log()});
  return job.Read([from](const JobState& state) { return state.IsDismissed(from); });
}

bool HearWorker(SharedJobState& job, const v1::HeartbeatRequest::Worker& worker) {
  job.Post(event::WorkerHeard{worker.id(), worker.leaving()});
  const launcher::NodeId node = {launcher::Role::kWorker, worker.id()};
  return job.Read([node](const JobState& state) { return state.IsDismissed(node); });
}

absl::StatusOr<v1::Empty> SubmitForCaller(SharedJobState& job, const ControlRequest& request) {
  TK_RETURN_IF_ERROR(Submit(job, request));
  return v1::Empty();
}

}  // namespace

absl::Status Submit(SharedJobState& job, const ControlRequest& request) {
  return std::visit(
      [&job](const auto& asked) {
        TK_RETURN_IF_ERROR(job.Read([&](const JobState& state) { return state.Check(asked); }));
        job.Post(asked);
        return absl::OkStatus();
      },
      request);
}

std::vector<rpc::Method> NodeServiceMethods(SharedJobState& job, ClusterService& cluster,
                                            const RoleBoard& board,
                                            absl::Duration heartbeat_timeout) {
  const auto heartbeat = [&job, &cluster, &board, heartbeat_timeout](
                             const v1::HeartbeatRequest& request,
                             absl::Time) -> absl::StatusOr<v1::HeartbeatReply> {
    absl::Duration period = heartbeat_timeout / kBeatsPerTimeout;
    v1::HeartbeatReply reply;
    if (request.has_worker()) {
      reply.set_dismissed(HearWorker(job, request.worker()));
      reply.set_holds_no_task(
          job.Read([&](const JobState& state) { return !state.TaskOf(request.worker().id()); }));
    } else if (request.has_shard()) {
      period = std::min(period, kLongestShardPeriod);
      reply.set_dismissed(!board.Knows(request.shard().incarnation(), request.shard().replica()) ||
                          HearShard(job, cluster, request.shard()));
    } else {
      return absl::InvalidArgumentError("a heartbeat has to name its shard or worker");
    }
    reply.set_period_ms(static_cast<int32_t>(absl::ToInt64Milliseconds(period)));
    return reply;
  };
  const auto scale = [&job](const v1::ScaleRequest& request, absl::Time) {
    return SubmitForCaller(job, event::ScaleRequested{request.workers()});
  };
  const auto reshard = [&job](const v1::ReshardRequest& request, absl::Time) {
    return SubmitForCaller(job, event::ReshardRequested{request.shards()});
  };
  const auto restart = [&job](const v1::RestartRequest& request,
                              absl::Time) -> absl::StatusOr<v1::Empty> {
    const std::optional<launcher::Role> role = launcher::ParseRole(request.role());
    if (role) return SubmitForCaller(job, event::RestartRequested{{*role, request.id()}});
    return absl::InvalidArgumentError(
        absl::StrCat("a role is ps, standby or worker, not ", base::Quote(request.role())));
  };
  const auto stop = [&job](const v1::Empty&, absl::Time) -> absl::StatusOr<v1::Empty> {
    // A job that is rolling back would not hear it.
    if (job.Read(&JobState::phase) == Phase::kEnded)
      return absl::UnavailableError("the job is ending");
    job.Post(event::Interrupted{});
    return v1::Empty();
  };
  return {rpc::UnaryMethod<v1::HeartbeatRequest>(proto::methods::kHeartbeat, heartbeat),
          rpc::UnaryMethod<v1::ScaleRequest>(proto::methods::kScale, scale),
          rpc::UnaryMethod<v1::ReshardRequest>(proto::methods::kReshard, reshard),
          rpc::UnaryMethod<v1::RestartRequest>(proto::methods::kRestart, restart),
          rpc::UnaryMethod<v1::Empty>(proto::methods::kStop, stop)};
}

}  // namespace tensorkeep::master
