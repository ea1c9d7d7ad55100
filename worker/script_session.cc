#include "worker/script_session.h"

#include <absl/time/clock.h>

#include <utility>

#include "base/system.h"
#include "proto/script_convert.h"
#include "rpc/auth/credentials.h"
#include "rpc/heartbeat.h"
#include "rpc/retry.h"

namespace tensorkeep::worker {

struct ScriptSession::State {
  static constexpr absl::Duration kMasterTimeout = absl::Minutes(5);

  State(const std::string& address, std::optional<int32_t> id, std::string run_name,
        const absl::StatusOr<Credentials>& credentials)
      : loaded(credentials.status()),
        master(std::make_shared<rpc::Channel>(address, "", credentials.value_or(Credentials()))),
        worker(id.value_or(kFirstExternalWorkerId +
                           static_cast<int32_t>(base::RandomId() % kFirstExternalWorkerId))),
        run(std::move(run_name)),
        // A launched worker's heartbeats come from its client.
        heartbeat(id || !loaded.ok() ? nullptr
                                     : rpc::Heartbeat::OfWorker(address, worker, *credentials)) {}

  template <class Reply, class Request>
  absl::StatusOr<Reply> Call(const char* method, const Request& request) const {
    TK_RETURN_IF_ERROR(loaded);
    absl::StatusOr<Reply> reply =
        rpc::CallWithRetries<Reply>(master, method, request, absl::Now() + kMasterTimeout, {});
    if (!rpc::IsTransient(reply.status())) return reply;
    return WithContext(reply.status(), "the master at " + master->address());
  }

  const absl::Status loaded;
  const std::shared_ptr<rpc::Channel> master;
  const int32_t worker;
  const std::string run;
  const std::unique_ptr<rpc::Heartbeat> heartbeat;
};

ScriptSession::ScriptSession(const std::string& master_address, std::optional<int32_t> worker,
                             std::string run)
    : state_(std::make_unique<State>(master_address, worker, std::move(run),
                                     rpc::CredentialFiles::FromEnvironment().Load())) {}

ScriptSession::~ScriptSession() = default;

absl::StatusOr<RunState> ScriptSession::GetRun() const {
  v1::GetRunRequest request;
  request.set_run(state_->run);
  TK_ASSIGN_OR_RETURN(const auto run, state_->Call<v1::RunState>(proto::methods::kGetRun, request));
  return proto::FromProto(run);
}

absl::StatusOr<StageReply> ScriptSession::Next(StageRequest request) const {
  request.call.worker = state_->worker;
  request.call.run = state_->run;
  TK_ASSIGN_OR_RETURN(const auto reply, state_->Call<v1::NextReply>(proto::methods::kNextInStage,
                                                                    proto::ToProto(request)));
  return proto::FromProto(reply);
}

absl::StatusOr<GroupPlace> ScriptSession::JoinGroup(GroupRequest request) const {
  request.call.worker = state_->worker;
  request.call.run = state_->run;
  TK_ASSIGN_OR_RETURN(const auto place, state_->Call<v1::GroupPlace>(proto::methods::kJoinGroup,
                                                                     proto::ToProto(request)));
  return proto::FromProto(place);
}

absl::Status ScriptSession::Publish(int32_t stage,
                                    const std::map<std::string, double>& metrics) const {
  v1::PublishRequest request;
  request.set_run(state_->run);
  request.set_stage(stage);
  request.mutable_metrics()->insert(metrics.begin(), metrics.end());
  return state_->Call<v1::Empty>(proto::methods::kPublish, request).status();
}

}  // namespace tensorkeep::worker
