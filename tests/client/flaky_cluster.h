#pragma once

#include <atomic>
#include <vector>

#include "core/placement.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "tests/client/test_cluster.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep {

inline const TensorSpec& TableSpec() {
  static const TensorSpec spec = TensorSpec::Table("t", 1, {.learning_rate = 1});
  return spec;
}

// One id on each of two shards.
inline std::vector<int64_t> IdsOfTwoShards() {
  std::vector<int64_t> ids;
  for (int64_t id = 0; ids.size() < 2; ++id) {
    if (ShardOfId(id, 2) == std::ssize(ids)) ids.push_back(id);
  }
  return ids;
}

inline absl::StatusOr<std::vector<Bytes>> RawCall(const std::string& address, const char* method,
                                                  std::vector<Bytes> requests) {
  std::vector<Bytes> replies;
  rpc::Call call{std::make_shared<rpc::Channel>(address), method, std::move(requests),
                 [&](Bytes reply) {
                   replies.push_back(std::move(reply));
                   return absl::OkStatus();
                 }};
  rpc::RunCalls({&call, 1}, Later());
  TK_RETURN_IF_ERROR(call.status);
  return replies;
}

// Stands between clients and shard 1, and fails pushes before or after the shard has them.
class FlakyLink {
 public:
  explicit FlakyLink(const TestCluster& cluster) : shard_(cluster.shard_address(1)) {
    std::vector<rpc::Method> forwarded;
    for (const char* method :
         {methods::kDeclare, methods::kPull, methods::kPush, methods::kPrepare, methods::kCommit,
          methods::kDiscard, methods::kComplete, methods::kGetReceipts, methods::kCheckMemory,
          methods::kGetProgress, methods::kDescribe, methods::kOpenStream, methods::kSealStream,
          methods::kCloseStream, methods::kGetModel, methods::kBeginRound, methods::kFreeze,
          methods::kSave, methods::kEndRound}) {
      forwarded.push_back({method, std::bind_front(&FlakyLink::Forward, this, method)});
    }
    server_ =
        rpc::Server::Start("127.0.0.1:0", std::move(forwarded), {ShardServerName(0, 1)}).value();
    v1::RegisterShardRequest request;
    request.set_shard(1);
    request.set_address(server_->address());
    EXPECT_OK(RawCall(cluster.address(), methods::kRegisterShard, {rpc::Serialize(request)}));
  }

  std::atomic<int> pushes_to_block = 0;  // Or their commits.
  std::atomic<int> prepares_to_block = 0;
  std::atomic<bool> blocks_completion = false;
  std::atomic<int> replies_to_lose = 0;
  std::atomic<bool> breaks_model_streams = false;  // After their first chunk.
  std::atomic<bool> freeze_requested = false;

 private:
  absl::Status Forward(std::string_view method, rpc::ServerCall& call) {
    std::vector<Bytes> requests;
    while (auto request = call.Read()) requests.push_back(*std::move(request));
    const bool is_push = method == methods::kPush || method == methods::kCommit;
    if (method == methods::kPrepare && prepares_to_block-- > 0)
      return absl::InternalError("blocked");
    if (method == methods::kComplete && blocks_completion) return absl::InternalError("blocked");
    if (method == methods::kFreeze) {
      freeze_requested = true;
      freeze_requested.notify_all();
    }
    if (is_push && pushes_to_block-- > 0) return absl::InternalError("blocked");
    TK_ASSIGN_OR_RETURN(const auto replies,
                        RawCall(shard_, std::string(method).c_str(), std::move(requests)));
    if (is_push && replies_to_lose-- > 0) return absl::UnavailableError("lost");
    for (const Bytes& reply : replies) {
      call.Write(reply);
      if (method == methods::kGetModel && breaks_model_streams)
        return absl::UnavailableError("cut");
    }
    return absl::OkStatus();
  }

  const std::string shard_;
  std::unique_ptr<rpc::Server> server_;
};

class FaultsTest : public testing::Test {
 protected:
  explicit FaultsTest(Mode mode = Mode::kAsync, ClusterServiceOptions service = {})
      : cluster_(mode, 2, 1,
                 {.job_dir = dir_.path(),
                  .checkpoints = {.cut_patience = absl::Seconds(1)},
                  .service = std::move(service)}) {}

  Update Ones() const { return Update().Gradient(table_, ids_, ones_); }

  std::vector<float> Rows(ReadAt at = {}) {
    std::vector<float> rows(2);
    EXPECT_OK(client_->Pull(Reads().Rows(table_, ids_, rows), at));
    return rows;
  }

  ScratchDir dir_;
  TestCluster cluster_;
  FlakyLink link_{cluster_};
  std::unique_ptr<Client> client_ = cluster_.Connect();
  const Tensor table_ = client_->Declare(TableSpec()).value();
  const std::vector<int64_t> ids_ = IdsOfTwoShards();
  const std::vector<float> ones_ = {1, 1};
};

struct SyncFaultsTest : FaultsTest {
  SyncFaultsTest() : FaultsTest(Mode::kSync) {}
};

}  // namespace tensorkeep
