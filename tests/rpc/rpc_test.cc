#include <absl/time/clock.h>

#include <latch>

#include "rpc/channel.h"
#include "rpc/server/server.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::rpc {
namespace {

using absl::StatusCode;

constexpr const char* kPath = "/test.Service/Method";

absl::Status Echo(ServerCall& call) {
  while (const std::optional<base::Bytes> message = call.Read()) call.Write(*message);
  return absl::OkStatus();
}

class RpcTest : public testing::Test {
 protected:
  void Serve(std::function<absl::Status(ServerCall&)> handler) {
    ASSERT_OK_AND_ASSIGN(server_, Server::Start("127.0.0.1:0", {{kPath, std::move(handler)}}));
    channel_ = std::make_shared<Channel>(server_->address());
  }

  Call MakeCall(std::vector<base::Bytes> requests = {base::Bytes("hello")}) {
    return {channel_, kPath, std::move(requests), [this](const base::Bytes& reply) {
              replies_.push_back(reply.ToString());
              return absl::OkStatus();
            }};
  }

  static absl::Status Run(Call call, absl::Duration timeout = absl::Minutes(2)) {
    RunCalls({&call, 1}, absl::Now() + timeout);
    return call.status;
  }

  std::unique_ptr<Server> server_;
  std::shared_ptr<Channel> channel_;
  std::vector<std::string> replies_;
};

TEST_F(RpcTest, StreamsMessagesBothWaysInOrder) {
  Serve(Echo);
  const std::vector<std::string> sent = {"a", "", std::string(9 << 20, 'x'), "z"};
  ASSERT_OK(Run(MakeCall(std::vector<base::Bytes>(sent.begin(), sent.end()))));
  EXPECT_TRUE(replies_ == sent);
}

TEST_F(RpcTest, CallsRunAtTheSameTime) {
  std::latch all_arrived(8);
  Serve([&](ServerCall& call) {
    all_arrived.arrive_and_wait();
    return Echo(call);
  });
  std::vector<Call> calls(8, MakeCall());
  RunCalls(calls, absl::Now() + absl::Minutes(2));
  for (const Call& call : calls) EXPECT_OK(call.status);
  server_.reset();
}

TEST_F(RpcTest, ServesOnAfterABurstWhoseThreadsHaveRetired) {
  constexpr int kBurst = 100;  // More than are kept idle.
  std::latch all_arrived(kBurst);
  Serve([&](ServerCall& call) {
    if (!all_arrived.try_wait()) all_arrived.arrive_and_wait();
    return Echo(call);
  });
  std::vector<Call> calls(kBurst, MakeCall());
  RunCalls(calls, absl::Now() + absl::Minutes(2));
  for (const Call& call : calls) EXPECT_OK(call.status);
  EXPECT_OK(Run(MakeCall()));
  server_.reset();
}

TEST_F(RpcTest, AnEmptyLastReplyIsStillAReply) {
  Serve([](ServerCall& call) {
    EXPECT_FALSE(call.abandoned());
    call.WriteLast(base::Bytes());
    return absl::OkStatus();
  });
  ASSERT_OK(Run(MakeCall()));
  EXPECT_THAT(replies_, testing::ElementsAre(""));
}

TEST_F(RpcTest, AHandlerLearnsThatItsCallerHasGone) {
  std::latch noticed(1);
  Serve([&](ServerCall& call) {
    call.Write(base::Bytes("started"));
    while (!call.abandoned()) absl::SleepFor(absl::Milliseconds(1));
    noticed.count_down();
    return absl::OkStatus();
  });
  Call call = MakeCall();
  call.on_reply = [](const base::Bytes&) { return absl::AbortedError("enough"); };
  EXPECT_THAT(Run(call), StatusIs(StatusCode::kAborted, "enough"));
  noticed.wait();
  server_.reset();
}

TEST_F(RpcTest, AnUnknownMethodOrAnExceptionFailsOnlyItsCall) {
  Serve([](ServerCall&) -> absl::Status { throw std::length_error("too long"); });
  EXPECT_THAT(Run(MakeCall()), StatusIs(StatusCode::kUnknown, "too long"));
  Call call = MakeCall();
  call.method = "/test.Service/Other";
  EXPECT_THAT(Run(call), StatusIs(StatusCode::kUnimplemented, "no such method"));
}

TEST_F(RpcTest, AnErrorArrivesEvenIfLongAndMidStream) {
  Serve([](ServerCall&) { return absl::NotFoundError("why " + std::string(50'000, '%')); });
  EXPECT_THAT(Run(MakeCall(std::vector(50, base::Bytes(std::string(1 << 20, 'x'))))),
              StatusIs(StatusCode::kNotFound, "why"));
}

TEST_F(RpcTest, ARejectedReplyEndsTheCall) {
  Serve([](ServerCall& call) {
    while (call.Write(base::Bytes("more"))) {
    }
    return absl::OkStatus();
  });
  Call call = MakeCall();
  call.on_reply = [](const base::Bytes&) { return absl::DataLossError("rejected"); };
  EXPECT_THAT(Run(call), StatusIs(StatusCode::kDataLoss, "rejected"));
}

TEST_F(RpcTest, AStuckServerMeetsTheDeadline) {
  std::latch released(1);
  Serve([&](ServerCall&) {
    released.wait();
    return absl::OkStatus();
  });
  EXPECT_THAT(Run(MakeCall(), absl::Milliseconds(50)), StatusIs(StatusCode::kDeadlineExceeded, ""));
  released.count_down();
  server_.reset();
}

TEST_F(RpcTest, AServerThatHasGoneIsUnavailable) {
  Serve(Echo);
  server_.reset();
  EXPECT_THAT(Run(MakeCall()), StatusIs(StatusCode::kUnavailable, ""));
}

TEST_F(RpcTest, AnotherServerAtTheAddressCountsAsNone) {
  server_ = Server::Start("127.0.0.1:0", {{kPath, Echo}}, {"ours"}).value();
  Call call = MakeCall();
  for (const auto& [name, code] :
       {std::pair("ours", StatusCode::kOk), std::pair("", StatusCode::kOk),
        std::pair("theirs", StatusCode::kUnavailable)}) {
    call.channel = std::make_shared<Channel>(server_->address(), name);
    EXPECT_EQ(Run(call).code(), code) << name;
  }
}

TEST_F(RpcTest, APortInUseIsRefused) {
  Serve(Echo);
  EXPECT_THAT(Server::Start(server_->address(), {{kPath, Echo}}),
              StatusIs(StatusCode::kUnavailable, server_->address()));
}

}  // namespace
}  // namespace tensorkeep::rpc
