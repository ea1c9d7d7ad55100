#pragma once

#include <absl/time/clock.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "master/runtime/checkpointer.h"
#include "ps/service/shard_server.h"
#include "tensorkeep/client.h"
#include "tests/support/later.h"

namespace tensorkeep {

// A master's Cluster service and its shards in this process, over real gRPC.
class TestCluster {
 public:
  struct Storage {
    std::string job_dir;
    std::optional<checkpoint::RestoreOptions> restore;
    master::CheckpointerOptions checkpoints;
    master::ClusterServiceOptions service;
  };

  TestCluster(Mode mode, int32_t shard_count, uint64_t seed = 1, Storage storage = {})
      : settings_{.mode = mode, .shard_count = shard_count, .seed = seed},
        storage_(std::move(storage)),
        service_(settings_, storage_.service),
        checkpointer_(service_, checkpoint::CheckpointStore(storage_.job_dir),
                      storage_.checkpoints),
        shards_(shard_count) {
    std::vector<rpc::Method> methods = service_.Methods();
    std::ranges::move(checkpointer_.Methods(), std::back_inserter(methods));
    master_ = rpc::Server::Start("127.0.0.1:0", std::move(methods)).value();
    for (int32_t shard = 0; shard < shard_count; ++shard) StartShard(shard);
  }

  ~TestCluster() { service_.Shutdown(); }

  // It starts empty, at a new address.
  void StartShard(int32_t shard) {
    shards_[shard] = ps::ShardServer::Start({shard, settings_, "127.0.0.1:0", address(),
                                             storage_.job_dir, storage_.restore})
                         .value();
  }
  void StopShard(int32_t shard) { shards_[shard].reset(); }

  const std::string& address() const { return master_->address(); }
  const std::string& shard_address(int32_t shard) const { return shards_[shard]->address(); }
  master::ClusterService& service() { return service_; }
  master::Checkpointer& checkpointer() { return checkpointer_; }
  std::shared_ptr<client::ShardSet> shard_set() { return service_.AwaitShards(Later()).value(); }

  std::unique_ptr<Client> Connect(const ClientOptions& options = {}) const {
    return Client::Connect(address(), options).value();
  }

 private:
  const ClusterSettings settings_;
  const Storage storage_;
  master::ClusterService service_;
  master::Checkpointer checkpointer_;
  std::unique_ptr<rpc::Server> master_;
  std::vector<std::unique_ptr<ps::ShardServer>> shards_;
};

}  // namespace tensorkeep
