#include "ps/shard_server.h"

#include <absl/time/clock.h>

#include "checkpoint/verify.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "ps/shard_service.h"
#include "rpc/unary.h"

namespace tensorkeep {
namespace {

absl::Status Register(const ShardServerOptions& options, const std::string& address) {
  constexpr absl::Duration kTimeout = absl::Seconds(60);
  v1::RegisterShardRequest request;
  request.set_shard(options.shard);
  request.set_address(address);
  const auto reply =
      rpc::CallUnary<v1::Empty>(std::make_shared<rpc::Channel>(options.master_address),
                                methods::kRegisterShard, request, absl::Now() + kTimeout);
  return WithContext(reply.status(),
                     "cannot register with the master at " + options.master_address);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ShardServer>> ShardServer::Start(const ShardServerOptions& options) {
  const int32_t count = options.settings.shard_count;
  if (options.shard < 0 || options.shard >= count || count > kPartitionCount) {
    return absl::InvalidArgumentError(absl::StrCat("there is no shard ", options.shard, " of ",
                                                   count, "; a job has 1 to ", kPartitionCount));
  }
  std::unique_ptr<ShardServer> server(new ShardServer());
  std::optional<CheckpointStore> store;
  if (!options.job_dir.empty()) store.emplace(options.job_dir);
  server->shard_ = std::make_unique<Shard>(options.shard, options.settings, store);
  if (const std::optional<RestoreOptions>& restore = options.restore) {
    const CheckpointStore source(restore->job_dir);
    TK_RETURN_IF_ERROR(WithGoodVersions(
        source, WithContext(server->shard_->Restore(source, restore->version, restore->kind),
                            absl::StrCat("cannot restore version ", restore->version))));
  }
  TK_ASSIGN_OR_RETURN(server->server_,
                      rpc::Server::Start(options.listen_address, ShardMethods(*server->shard_),
                                         ShardServerName(options.incarnation, options.shard)));
  if (!options.master_address.empty()) TK_RETURN_IF_ERROR(Register(options, server->address()));
  return server;
}

ShardServer::ShardServer() = default;

ShardServer::~ShardServer() { shard_->Stop(); }

const std::string& ShardServer::address() const { return server_->address(); }

}  // namespace tensorkeep
