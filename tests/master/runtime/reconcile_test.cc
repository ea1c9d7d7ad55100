#include "master/runtime/reconcile.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "core/push_id.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "proto/shard.pb.h"
#include "ps/service/shard_server.h"
#include "tensorkeep/client.h"
#include "tests/master/service/services_fixture.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

using ReconcileTest = ServicesTest;

TEST_F(ReconcileTest, FindsNoDivergenceInShardsThatGoOnTakingPushes) {
  StartShards();
  ASSERT_OK_AND_ASSIGN(const auto client, Client::Connect(server_->address()));
  ASSERT_OK(client->Push(Update()));
  const std::jthread pusher([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_OK(client->Push(Update()));
  });
  for (int i = 0; i < 200; ++i) ASSERT_OK(ReconcileShards(cluster_));
}

TEST_F(ReconcileTest, UndoesAPredecessorsLastRound) {
  const ScratchDir job_dir;
  for (int32_t shard = 0; shard < kAsync.shard_count; ++shard) {
    shards_.push_back(ps::ShardServer::Start({.shard = shard,
                                              .settings = kAsync,
                                              .master_address = server_->address(),
                                              .job_dir = job_dir.path()})
                          .value());
  }
  v1::FreezeRequest freeze;
  freeze.mutable_round()->set_number(1);
  freeze.mutable_round()->set_last(true);
  ASSERT_OK(CallShard<v1::Cut>(0, proto::methods::kBeginRound, freeze.round()));
  ASSERT_OK(CallShard<v1::Cut>(0, proto::methods::kFreeze, freeze));
  v1::StreamRequest open;
  open.set_stream(LeasedStream(1));
  EXPECT_THAT(CallShard<v1::Empty>(0, proto::methods::kOpenStream, open),
              StatusIs(StatusCode::kUnavailable, "ending"));
  ASSERT_OK(ReconcileShards(cluster_));
  EXPECT_OK(CallShard<v1::Empty>(0, proto::methods::kOpenStream, open));
}

TEST_F(ReconcileTest, FinishesClosingStreamsThatWereSealedOrClosedOnOneShard) {
  StartShards();
  for (const StreamId stream : {5, 6, 7}) {
    ASSERT_OK(Reopen(stream));
    ASSERT_OK(PushOn(stream, 2));
  }
  v1::StreamRequest seal;
  seal.set_stream(5);
  ASSERT_OK(CallShard<v1::StreamMark>(0, proto::methods::kSealStream, seal));
  seal.set_stream(6);
  v1::CloseStreamRequest close;
  close.set_stream(6);
  ASSERT_OK(CallShard<v1::StreamMark>(0, proto::methods::kSealStream, seal));
  ASSERT_OK_AND_ASSIGN(*close.mutable_mark(),
                       CallShard<v1::StreamMark>(1, proto::methods::kSealStream, seal));
  ASSERT_OK(CallShard<v1::Empty>(1, proto::methods::kCloseStream, close));

  ASSERT_OK_AND_ASSIGN(const ShardPositions positions, ReconcileShards(cluster_));
  EXPECT_THAT(positions, ::testing::FieldsAre(6, 6, ElementsAre(7), ElementsAre(Pair(5, 6))));
}

TEST_F(ReconcileTest, AdoptsAnEarlierMastersLeasesButNotItsTasksStreams) {
  StartShards();
  v1::StreamLease lease;
  lease.set_stream(LeasedStream(3));
  v1::StreamLease task;
  task.set_stream(TaskStream(1, 0));
  ASSERT_OK(Reopen(lease.stream()));
  ASSERT_OK(Reopen(task.stream()));
  EXPECT_FALSE(Call<v1::Empty>(proto::methods::kRenewStream, lease).ok());

  ASSERT_OK(ReconcileShards(cluster_));
  EXPECT_FALSE(Call<v1::Empty>(proto::methods::kRenewStream, task).ok());
  EXPECT_OK(Call<v1::Empty>(proto::methods::kRenewStream, lease));
  EXPECT_OK(Call<v1::Empty>(proto::methods::kReleaseStream, lease));
  EXPECT_THAT(ReconcileShards(cluster_).value().open, ElementsAre(task.stream()));
}

TEST_F(ReconcileTest, TakesAPushInFlightButNotTwo) {
  StartShards();
  for (const StreamId stream : {1, 2}) {
    Wipe(0);
    ASSERT_OK(Reopen(stream));
    ASSERT_OK(PushOn(stream, static_cast<int64_t>(stream)));
    Wipe(1);
    const absl::StatusOr<ShardPositions> positions = ReconcileShards(cluster_);
    if (stream == 1) {
      EXPECT_THAT(positions.value(), ::testing::FieldsAre(0, 1, ElementsAre(1), IsEmpty()));
    } else {
      EXPECT_THAT(positions, StatusIs(StatusCode::kDataLoss, "0 to 2 pushes of stream 2"));
    }
  }
}

TEST_F(ReconcileTest, RefusesAShardThatLacksAClosedStreamsPushes) {
  StartShards();
  ASSERT_OK(Reopen(5));
  ASSERT_OK(PushOn(5, 1));
  ASSERT_OK(cluster_.CloseStream(5, Deadline()));
  Wipe(1);
  EXPECT_THAT(ReconcileShards(cluster_), StatusIs(StatusCode::kDataLoss, "do not fit together"));
}

}  // namespace
}  // namespace tensorkeep::master
