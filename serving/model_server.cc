#include "serving/model_server.h"

#include <filesystem>
#include <functional>
#include <utility>

#include "base/address.h"
#include "base/text.h"
#include "core/cluster.h"
#include "core/hash.h"
#include "proto/cluster.pb.h"
#include "proto/convert.h"
#include "proto/methods.h"
#include "ps/service/read_service.h"
#include "rpc/unary.h"
#include "serving/served_source.h"

namespace tensorkeep::serving {
namespace {

constexpr const char* kReadOnly =
    "this is `tensorkeep serve`, which only reads checkpoints; to change the model, connect to "
    "its job";

// A shard's method, for which each call has a source of its own.
rpc::Method Reading(const char* path, const ServedModel& model,
                    absl::Status (*serve)(ps::VersionSource&, rpc::ServerCall&)) {
  return {path, [&model, serve](rpc::ServerCall& call) {
            ServedSource source(model);
            return serve(source, call);
          }};
}

absl::StatusOr<v1::DescribeReply> ServeDescribe(const ServedModel& model,
                                                const v1::DescribeRequest& request,
                                                absl::Time deadline) {
  ServedSource source(model);
  TK_ASSIGN_OR_RETURN(v1::DescribeReply reply, ps::ServeDescribe(source, request, deadline));
  reply.set_served(true);
  return reply;
}

// Answers both the master's GetModel and the shard's.
absl::Status ServeModel(const ServedModel& model, rpc::ServerCall& call) {
  v1::GetModelRequest request;
  TK_ASSIGN_OR_RETURN(const base::Bytes message, rpc::ReadRequest(call));
  TK_RETURN_IF_ERROR(rpc::Parse(message, request));
  TK_ASSIGN_OR_RETURN(const ReadAt at, proto::FromProto(request.at()));
  const base::Deadline deadline = ps::DeadlineOf(call);
  ServedSource source(model);
  v1::ModelCursor& cursor = *request.mutable_resume();
  if (cursor.has_checkpoint()) {
    source.Resume(at, {cursor.checkpoint().version(), cursor.checkpoint().fingerprint()});
  } else if (cursor.ByteSizeLong() > 0) {
    return absl::InvalidArgumentError(
        "`resume` must be a chunk's `next` from this server; or leave it out, and read from the "
        "start");
  }
  TK_ASSIGN_OR_RETURN(const CheckpointId id, source.Choose(at, deadline));
  cursor.mutable_checkpoint()->set_version(id.version);
  cursor.mutable_checkpoint()->set_fingerprint(id.fingerprint);
  if (request.parts().empty()) {
    TK_ASSIGN_OR_RETURN(const auto all, ps::Describe(source, "", ps::Detail::kSpecs, at, deadline));
    if (all.tensors.empty()) {
      return absl::NotFoundError(absl::StrCat("version ", id.version, " has no tensor"));
    }
    for (const auto& tensor : all.tensors) request.add_parts()->set_tensor(tensor.spec.name);
  }
  return ps::SendModel(source, request, call);
}

absl::StatusOr<v1::DeclareReply> FindDeclared(const ServedModel& model,
                                              const v1::DeclareRequest& request,
                                              absl::Time deadline) {
  TK_ASSIGN_OR_RETURN(TensorSpec spec, proto::FromProto(request.spec()));
  ServedSource source(model);
  TK_ASSIGN_OR_RETURN(const auto version, source.OpenCheckpoint(ReadAt::Latest(), deadline));
  const absl::StatusOr<size_t> index = version->manifest().FindTensor(spec.name);
  if (!index.ok()) {
    return absl::FailedPreconditionError(absl::StrCat("cannot declare ", base::Quote(spec.name),
                                                      ": ", kReadOnly, " (",
                                                      index.status().message(), ")"));
  }
  const TensorSpec& saved = version->manifest().tensors[*index].spec;
  spec.optimizer.learning_rate = saved.optimizer.learning_rate;  // Each run may have another.
  TK_RETURN_IF_ERROR(CheckSameSpec(saved, spec));
  v1::DeclareReply reply;
  reply.set_declared(true);
  reply.set_generation(GenerationIn(version->manifest().generations, spec.name));
  return reply;
}

absl::StatusOr<v1::GetClusterReply> DescribeServer(const ServedModel& model,
                                                   IncarnationId incarnation,
                                                   const std::string& address,
                                                   absl::Time deadline) {
  ServedSource source(model);
  TK_ASSIGN_OR_RETURN(const auto version, source.OpenCheckpoint(ReadAt::Latest(), deadline));
  ClusterSettings settings = version->manifest().settings;
  settings.shard_count = source.shard_count();
  v1::GetClusterReply reply;
  *reply.mutable_settings() = proto::ToProto(settings);
  reply.add_shard_addresses(address);
  reply.set_incarnation(incarnation);
  reply.set_first_version(version->manifest().version);
  return reply;
}

// Clients outlast a rollback, and a restart on the same port, but not a change to another job.
IncarnationId IncarnationOf(const std::filesystem::path& job_dir) {
  std::error_code ignored;
  return HashText((std::filesystem::absolute(job_dir, ignored) / "").lexically_normal().native());
}

}  // namespace

absl::StatusOr<std::unique_ptr<ModelServer>> ModelServer::Start(ServedModel& model,
                                                                const ModelServerOptions& options) {
  const IncarnationId incarnation = IncarnationOf(model.store().job_dir());
  std::promise<std::string> bound;  // A call may come before the port is known here.
  const std::shared_future<std::string> address = bound.get_future();

  std::vector<rpc::Method> all = options.other_methods;
  all.push_back(Reading(proto::methods::kPull, model, ps::ServePull));
  all.push_back(Reading(proto::methods::kSearch, model, ps::ServeSearch));
  all.push_back(rpc::UnaryMethod<v1::DescribeRequest>(
      proto::methods::kDescribe, std::bind_front(ServeDescribe, std::cref(model))));
  all.push_back(rpc::UnaryMethod<v1::Empty>(
      proto::methods::kGetCluster,
      [&model, incarnation, address](const v1::Empty&, absl::Time deadline) {
        return DescribeServer(model, incarnation, address.get(), deadline);
      }));
  all.push_back(rpc::UnaryMethod<v1::DeclareRequest>(
      proto::methods::kDeclare, std::bind_front(FindDeclared, std::cref(model))));
  for (const char* path : {proto::methods::kGetModel, proto::methods::kGetWholeModel}) {
    all.push_back({path, std::bind_front(ServeModel, std::cref(model))});
  }
  for (const char* path :
       {proto::methods::kPush, proto::methods::kStageValues, proto::methods::kDrop,
        proto::methods::kLeaseStream, proto::methods::kRenewStream, proto::methods::kReleaseStream,
        proto::methods::kCheckpoint}) {
    all.push_back(
        {path, [](rpc::ServerCall&) { return absl::FailedPreconditionError(kReadOnly); }});
  }

  TK_ASSIGN_OR_RETURN(
      std::unique_ptr<rpc::Server> server,
      rpc::Server::Start(options.listen_address, std::move(all),
                         {ShardServerName(incarnation, 0), options.credentials, options.observer}));
  bound.set_value(base::WithHost(server->address(), options.advertised_host));
  return std::unique_ptr<ModelServer>(new ModelServer(model, address, std::move(server)));
}

ModelServer::ModelServer(ServedModel& model, std::shared_future<std::string> address,
                         std::unique_ptr<rpc::Server> server)
    : model_(model), address_(std::move(address)), server_(std::move(server)) {}

ModelServer::~ModelServer() { model_.Stop(); }

}  // namespace tensorkeep::serving
