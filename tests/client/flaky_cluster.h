#pragma once

#include <atomic>
#include <vector>

#include "core/cluster.h"
#include "core/placement.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep::client {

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

inline absl::StatusOr<std::vector<base::Bytes>> RawCall(const std::string& address,
                                                        const char* method,
                                                        std::vector<base::Bytes> requests) {
  std::vector<base::Bytes> replies;
  rpc::Call call{std::make_shared<rpc::Channel>(address), method, std::move(requests),
                 [&](base::Bytes reply) {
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
         {proto::methods::kDeclare, proto::methods::kPull, proto::methods::kPush,
          proto::methods::kPrepare, proto::methods::kCommit, proto::methods::kDiscard,
          proto::methods::kComplete, proto::methods::kGetReceipts, proto::methods::kCheckMemory,
          proto::methods::kGetProgress, proto::methods::kDescribe, proto::methods::kOpenStream,
          proto::methods::kSealStream, proto::methods::kCloseStream, proto::methods::kGetModel,
          proto::methods::kBeginRound, proto::methods::kFreeze, proto::methods::kSave,
          proto::methods::kEndRound}) {
      forwarded.push_back({method, std::bind_front(&FlakyLink::Forward, this, method)});
    }
    server_ =
        rpc::Server::Start("127.0.0.1:0", std::move(forwarded), {ShardServerName(0, 1)}).value();
    v1::RegisterShardRequest request;
    request.set_shard(1);
    request.set_address(server_->address());
    EXPECT_OK(
        RawCall(cluster.address(), proto::methods::kRegisterShard, {rpc::Serialize(request)}));
  }

  std::atomic<int> pushes_to_block = 0;  // Or their commits.
  std::atomic<int> prepares_to_block = 0;
  std::atomic<bool> blocks_completion = false;
  std::atomic<int> replies_to_lose = 0;
  std::atomic<bool> breaks_model_streams = false;  // After their first chunk.
  std::atomic<bool> freeze_requested = false;

 private:
  absl::Status Forward(std::string_view method, rpc::ServerCall& call) {
    std::vector<base::Bytes> requests;
    while (auto request = call.Read()) requests.push_back(*std::move(request));
    const bool is_push = method == proto::methods::kPush || method == proto::methods::kCommit;
    if (method == proto::methods::kPrepare && prepares_to_block-- > 0)
      return absl::InternalError("blocked");
    if (method == proto::methods::kComplete && blocks_completion)
      return absl::InternalError("blocked");
    if (method == proto::methods::kFreeze) {
      freeze_requested = true;
      freeze_requested.notify_all();
    }
    if (is_push && pushes_to_block-- > 0) return absl::InternalError("blocked");
    TK_ASSIGN_OR_RETURN(const auto replies,
                        RawCall(shard_, std::string(method).c_str(), std::move(requests)));
    if (is_push && replies_to_lose-- > 0) return absl::UnavailableError("lost");
    for (const base::Bytes& reply : replies) {
      call.Write(reply);
      if (method == proto::methods::kGetModel && breaks_model_streams)
        return absl::UnavailableError("cut");
    }
    return absl::OkStatus();
  }

  const std::string shard_;
  std::unique_ptr<rpc::Server> server_;
};

class FaultsTest : public testing::Test {
 protected:
  explicit FaultsTest(Mode mode = Mode::kAsync, master::ClusterServiceOptions service = {})
      : cluster_(mode, 2, 1,
                 {.job_dir = dir_.path(),
                  .checkpoints = {.cut_timeout = absl::Seconds(1)},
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

}  // namespace tensorkeep::client
