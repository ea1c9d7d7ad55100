#include "master/service/node_service.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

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

// A shard without an address may still be loading.
std::optional<ShardSize> SizeOf(const v1::HeartbeatRequest::Shard& shard) {
  if (shard.address().empty()) return std::nullopt;
  // A status file with any other number would count as damaged.
  const auto bounded = [](int64_t count) { return std::clamp<int64_t>(count, 0, INT64_MAX / 2); };
  return ShardSize{bounded(shard.rows()), bounded(shard.memory_bytes()),
                   bounded(shard.memory_budget())};
}

bool HearShard(SharedJobState& job, ClusterService& cluster,
               const v1::HeartbeatRequest::Shard& shard) {
  const event::ShardLaunch from = {shard.id(), shard.launch()};
  if (!shard.address().empty() &&
      !job.Read([from](const JobState& state) { return state.Serves(from); })) {
    v1::RegisterShardRequest request;
    request.set_shard(shard.id());
    request.set_address(shard.address());
    request.set_incarnation(shard.incarnation());
    request.set_launch(shard.launch());
    request.set_version(shard.version());
    cluster.RegisterShard(request).IgnoreError();  // One that is refused is dismissed below.
  }
  job.Post(shard.lost_log().empty()
               ? Event(event::ShardHeard{from, shard.version(), shard.wants_checkpoint(),
                                         shard.preempted(), SizeOf(shard)})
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
                                            IncarnationId incarnation,
                                            absl::Duration heartbeat_timeout) {
  const auto heartbeat = [&job, &cluster, incarnation, heartbeat_timeout](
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
      reply.set_dismissed(request.shard().incarnation() != incarnation ||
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
  const auto restart = [&job](const v1::RestartRequest& request,
                              absl::Time) -> absl::StatusOr<v1::Empty> {
    const std::optional<launcher::Role> role = launcher::ParseRole(request.role());
    if (role) return SubmitForCaller(job, event::RestartRequested{{*role, request.id()}});
    return absl::InvalidArgumentError(
        absl::StrCat("a role is ps or worker, not ", base::Quote(request.role())));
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
          rpc::UnaryMethod<v1::RestartRequest>(proto::methods::kRestart, restart),
          rpc::UnaryMethod<v1::Empty>(proto::methods::kStop, stop)};
}

}  // namespace tensorkeep::master
