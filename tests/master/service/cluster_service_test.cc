#include "master/service/cluster_service.h"

#include <absl/time/clock.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "core/push_id.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "tests/master/service/services_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

TEST_F(ServicesTest, GetClusterWaitsForEveryShard) {
  auto reply =
      std::async([this] { return Call<v1::GetClusterReply>(proto::methods::kGetCluster); });
  EXPECT_THAT(cluster_.AwaitShards(absl::Now()),
              StatusIs(StatusCode::kDeadlineExceeded, "shard 0 has not registered"));
  StartShards();
  ASSERT_OK_AND_ASSIGN(const v1::GetClusterReply cluster, reply.get());
  EXPECT_THAT(cluster.shard_addresses(), ElementsAre(shards_[0]->address(), shards_[1]->address()));
}

TEST_F(ServicesTest, ShutdownEndsWaits) {
  auto shards = std::async([this] { return cluster_.AwaitShards(Deadline()); });
  cluster_.Shutdown();
  EXPECT_THAT(shards.get(), StatusIs(StatusCode::kCancelled, "ending"));
}

TEST_F(ServicesTest, RefusesRegistrationsThatMakeNoSense) {
  for (const int32_t shard : {-1, 2, INT32_MAX}) {
    EXPECT_THAT(Register(shard, server_->address()),
                StatusIs(StatusCode::kInvalidArgument, "shards are 0 to 1"));
  }
  for (const char* address : {"", "no-port", ":1", "a b:1", "127.0.0.1:70000"}) {
    EXPECT_THAT(Register(0, address), StatusIs(StatusCode::kInvalidArgument, "host:port"));
  }
}

TEST_F(ServicesTest, LeasedStreamsAreBoundedAndReleasedForGood) {
  StartShards();
  ASSERT_OK_AND_ASSIGN(const auto first, Call<v1::StreamLease>(proto::methods::kLeaseStream));
  ASSERT_OK(Call<v1::StreamLease>(proto::methods::kLeaseStream));
  EXPECT_THAT(Call<v1::StreamLease>(proto::methods::kLeaseStream),
              StatusIs(StatusCode::kResourceExhausted, "limit"));

  EXPECT_OK(Call<v1::Empty>(proto::methods::kReleaseStream, first));
  EXPECT_OK(Call<v1::Empty>(proto::methods::kReleaseStream, first));
  EXPECT_EQ(Reopen(first.stream()).code(), StatusCode::kFailedPrecondition);
  ASSERT_OK_AND_ASSIGN(const auto third, Call<v1::StreamLease>(proto::methods::kLeaseStream));
  EXPECT_NE(third.stream(), first.stream());
}

TEST_F(ServicesTest, ClientCannotReleaseATasksStream) {
  StartShards();
  v1::StreamLease lease;
  lease.set_stream(Next(0).value().task().train_stream().stream());
  EXPECT_THAT(Call<v1::Empty>(proto::methods::kReleaseStream, lease),
              StatusIs(StatusCode::kNotFound, "never leased"));
}

}  // namespace
}  // namespace tensorkeep::master
