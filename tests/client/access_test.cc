#include "core/cluster.h"
#include "proto/cluster.pb.h"
#include "proto/convert.h"
#include "proto/methods.h"
#include "ps/service/shard_service.h"
#include "rpc/unary.h"
#include "tensorkeep/client.h"
#include "tests/support/certificates.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::client {
namespace {

// Two shards behind a token and mutual TLS, and a master that only says where they are.
class GuardedShardsTest : public testing::Test {
 protected:
  static constexpr ClusterSettings kSettings = {.mode = Mode::kSync, .shard_count = 2};

  GuardedShardsTest() {
    credentials_.token = "secret";
    credentials_.tls_server_name = "job";
    credentials_.mutual_tls = true;
    v1::GetClusterReply cluster;
    *cluster.mutable_settings() = proto::ToProto(kSettings);
    for (ps::Shard* shard : {&first_, &second_}) {
      cluster.add_shard_addresses(Serve(ps::ShardMethods(*shard), ShardServerName(0, shard->id())));
    }
    const auto get_cluster = [cluster](const v1::Empty&, absl::Time) {
      return absl::StatusOr<v1::GetClusterReply>(cluster);
    };
    master_ = Serve({rpc::UnaryMethod<v1::Empty>(proto::methods::kGetCluster, get_cluster)}, "");
  }

  std::string Serve(std::vector<rpc::Method> methods, const std::string& name) {
    servers_.push_back(
        rpc::Server::Start("127.0.0.1:0", std::move(methods), {name, credentials_}).value());
    return servers_.back()->address();
  }

  // A refusal that was waited out would hang the test.
  absl::StatusOr<std::unique_ptr<Client>> Connect(const Credentials& credentials) const {
    return Client::Connect(master_,
                           {.connect_timeout = absl::Hours(1), .credentials = credentials});
  }

  Credentials credentials_ = TestCa().Issue({"job"});
  ps::Shard first_{0, kSettings};
  ps::Shard second_{1, kSettings};
  std::vector<std::unique_ptr<rpc::Server>> servers_;
  std::string master_;
};

TEST_F(GuardedShardsTest, AClientWithTheCredentialsPushesAndPulls) {
  ASSERT_OK_AND_ASSIGN(const auto client, Connect(credentials_));
  ASSERT_OK_AND_ASSIGN(const Tensor table,
                       client->Declare(TensorSpec::Table("t", 1, {.learning_rate = 1})));
  const std::vector<int64_t> ids = {1, 2, 3};
  std::vector<float> rows = {4, 5, 6};
  ASSERT_OK(client->Push(Update().Gradient(table, ids, rows), StepSlot{0, 0, 1, 1}));
  ASSERT_OK(client->Pull(Reads().Rows(table, ids, rows), ReadAt::Fixed(1)));
  EXPECT_THAT(rows, testing::ElementsAre(-4, -5, -6));
}

TEST_F(GuardedShardsTest, ConnectingWithOthersFailsAtOnce) {
  Credentials wrong = credentials_;
  wrong.token = "other";
  EXPECT_THAT(Connect(wrong), StatusIs(absl::StatusCode::kUnauthenticated, "wrong token"));
  wrong.token = "two\nlines";
  EXPECT_THAT(Connect(wrong), StatusIs(absl::StatusCode::kInvalidArgument, "printable"));
  wrong = credentials_;
  wrong.tls_ca = TestCa().certificate();
  EXPECT_THAT(Connect(wrong), StatusIs(absl::StatusCode::kUnauthenticated, "TLS"));
}

}  // namespace
}  // namespace tensorkeep::client
