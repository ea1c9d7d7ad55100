#include "ps/service/shard_server.h"

#include <future>
#include <mutex>

#include "checkpoint/log/lock.h"
#include "checkpoint/log/reader.h"
#include "core/cluster.h"
#include "core/push_id.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "rpc/unary.h"
#include "tests/ps/logged_job.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;
using Vitals = v1::HeartbeatRequest::Shard;

// A real shard, under a master that only listens.
class ShardServerTest : public testing::Test {
 protected:
  ShardServerTest() {
    const auto beat = [this](const v1::HeartbeatRequest& request,
                             absl::Time) -> absl::StatusOr<v1::HeartbeatReply> {
      const std::lock_guard lock(mutex_);
      heard_.push_back(request.shard());
      v1::HeartbeatReply reply;
      reply.set_dismissed(dismisses_);
      return reply;
    };
    const auto enrol = [this](const v1::RegisterShardRequest& request,
                              absl::Time) -> absl::StatusOr<v1::Empty> {
      const std::lock_guard lock(mutex_);
      if (std::exchange(starting_, false)) return absl::UnavailableError("not yet");
      registered_ = request;
      return v1::Empty();
    };
    master_ =
        rpc::Server::Start(
            "127.0.0.1:0",
            {rpc::UnaryMethod<v1::HeartbeatRequest>(proto::methods::kHeartbeat, beat),
             rpc::UnaryMethod<v1::RegisterShardRequest>(proto::methods::kRegisterShard, enrol)})
            .value();
    options_.master_address = master_->address();
  }

  absl::Status Launch() {
    shard_.reset();
    ++options_.launch;
    TK_ASSIGN_OR_RETURN(shard_, ShardServer::Start(options_));
    options_.new_log = false;
    return absl::OkStatus();
  }

  template <class Reply = v1::Empty, class Request>
  absl::StatusOr<Reply> Call(const char* method, const Request& request) {
    return rpc::CallUnary<Reply>(std::make_shared<rpc::Channel>(shard_->address()), method, request,
                                 Later());
  }

  // Closing a stream one push on moves the version.
  absl::Status CloseStream(StreamId stream) {
    v1::CloseStreamRequest request;
    request.set_stream(stream);
    request.mutable_mark()->set_sequence(1);
    return Call(proto::methods::kCloseStream, request).status();
  }

  bool Hears(const std::function<bool(const Vitals&)>& wanted) {
    return Eventually([&] {
      const std::lock_guard lock(mutex_);
      return std::ranges::any_of(heard_, wanted);
    });
  }

  bool LogIsClosed() const {
    return checkpoint::LogReader::Open(place_).value().head().closed_at.has_value();
  }

  const ScratchDir dir_;
  const checkpoint::LogPlace place_{checkpoint::CheckpointStore(dir_.path()), 0, 0xabc};
  ShardServerOptions options_{.settings = {.mode = Mode::kAsync},
                              .job_dir = dir_.path(),
                              .incarnation = place_.incarnation,
                              .durability = Durability::kProcess};

  std::mutex mutex_;
  std::vector<Vitals> heard_;
  v1::RegisterShardRequest registered_;
  bool starting_ = true;
  std::atomic<bool> dismisses_ = false;

  std::unique_ptr<rpc::Server> master_;
  std::unique_ptr<ShardServer> shard_;
};

TEST_F(ShardServerTest, ARelaunchedShardRegistersAndReportsWhatItRecovered) {
  ASSERT_OK(Launch());
  v1::StreamRequest stream;
  stream.set_stream(5);
  ASSERT_OK(Call(proto::methods::kOpenStream, stream));
  ASSERT_OK(Call<v1::StreamMark>(proto::methods::kSealStream, stream));
  ASSERT_OK(CloseStream(6));
  shard_.reset();
  EXPECT_FALSE(LogIsClosed());

  ASSERT_OK(Launch());
  EXPECT_THAT(shard_->DescribeRecovery(), testing::HasSubstr("replayed 3 records"));
  ASSERT_OK_AND_ASSIGN(const auto progress,
                       Call<v1::ShardProgress>(proto::methods::kGetProgress, v1::Empty()));
  EXPECT_EQ(progress.version(), 1);
  EXPECT_EQ(progress.streams().open_size(), 1);
  EXPECT_EQ(progress.streams().closed_size(), 1);
  EXPECT_THAT(progress.sealed(), testing::ElementsAre(5));
  const std::lock_guard lock(mutex_);
  EXPECT_EQ(registered_.incarnation(), options_.incarnation);
  EXPECT_EQ(registered_.launch(), 2);
  EXPECT_EQ(registered_.version(), 1);
}

TEST_F(ShardServerTest, HeartbeatsBeginWhileThePredecessorStillHasTheLock) {
  std::optional<checkpoint::ShardLock> lock =
      checkpoint::ShardLock::Take(place_.store, 0, absl::ZeroDuration()).value();
  auto launched = std::async(std::launch::async, [&] { return Launch(); });
  EXPECT_TRUE(Hears([](const Vitals& vitals) { return vitals.launch() == 1; }));
  EXPECT_FALSE(std::filesystem::exists(place_.Folder()));
  lock.reset();
  EXPECT_OK(launched.get());
}

TEST_F(ShardServerTest, ARemovedLogAsksForACheckpointAndIsLostToASuccessor) {
  ASSERT_OK(Launch());
  std::filesystem::remove_all(place_.Folder());
  EXPECT_TRUE(Hears(&Vitals::wants_checkpoint));
  EXPECT_THAT(Launch(), StatusIs(StatusCode::kDataLoss, "log is missing"));
  EXPECT_TRUE(Hears([](const Vitals& vitals) {
    return vitals.launch() == 2 && vitals.lost_log().ends_with("log is missing");
  }));
}

TEST_F(ShardServerTest, APreemptedShardServesUntilItIsDismissedAndThenClosesItsLog) {
  ASSERT_OK(Launch());
  auto left = std::async(std::launch::async, [&] { return shard_->Leave({}); });
  EXPECT_TRUE(Hears(&Vitals::preempted));
  EXPECT_OK(CloseStream(1));
  dismisses_ = true;
  EXPECT_OK(left.get());
  EXPECT_TRUE(LogIsClosed());
  EXPECT_THAT(CloseStream(2), StatusIs(StatusCode::kUnavailable, ""));
}

TEST_F(ShardServerTest, APreemptedShardLeavesAtOnceInAHurryOrWithoutAMaster) {
  ASSERT_OK(Launch());
  std::stop_source hurry;
  hurry.request_stop();
  EXPECT_OK(shard_->Leave(hurry.get_token()));
  EXPECT_TRUE(LogIsClosed());

  ASSERT_OK(Launch());
  EXPECT_FALSE(LogIsClosed());
  master_.reset();
  EXPECT_OK(shard_->Leave({}));
  EXPECT_TRUE(LogIsClosed());
}

}  // namespace
}  // namespace tensorkeep::ps
