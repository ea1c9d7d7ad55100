#include <absl/strings/match.h>
#include <absl/time/clock.h>

#include <cstdlib>
#include <latch>

#include "rpc/channel.h"
#include "rpc/server/server.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::rpc {
namespace {

using absl::StatusCode;

constexpr const char* kPath = "/test.Service/Method";
constexpr const char* kEchoPath = "/test.Service/Echo";

absl::Status Echo(ServerCall& call) {
  while (const std::optional<base::Bytes> message = call.Read()) call.Write(*message);
  return absl::OkStatus();
}

// The parameter says whether calls go through shared memory.
class RpcTest : public testing::TestWithParam<bool> {
 protected:
  RpcTest() { setenv(kNoSharedMemoryVariable, GetParam() ? "" : "1", 1); }
  ~RpcTest() override { unsetenv(kNoSharedMemoryVariable); }

  // Also makes the channel's first calls, after which it has found its transport.
  void Serve(std::function<absl::Status(ServerCall&)> handler) {
    const std::vector<Method> methods = {{kPath, std::move(handler)}, {kEchoPath, Echo}};
    ASSERT_OK_AND_ASSIGN(server_, Server::Start("127.0.0.1:0", methods));
    channel_ = std::make_shared<Channel>(server_->address());
    Call call = MakeCall();
    call.method = kEchoPath;
    for (int i = 0; i < 2; ++i) ASSERT_OK(Run(call));
    replies_.clear();
    ASSERT_EQ(absl::StrContains(FileContent("/proc/self/maps"), "memfd:tensorkeep"), GetParam());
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

INSTANTIATE_TEST_SUITE_P(, RpcTest, testing::Bool(),
                         [](const testing::TestParamInfo<bool>& shared) {
                           return shared.param ? "SharedMemory" : "Tcp";
                         });

TEST_P(RpcTest, StreamsMessagesBothWaysInOrder) {
  Serve(Echo);
  const std::vector<std::string> sent = {"a", "", std::string(9 << 20, 'x'), "z"};
  ASSERT_OK(Run(MakeCall(std::vector<base::Bytes>(sent.begin(), sent.end()))));
  EXPECT_TRUE(replies_ == sent);
}

TEST_P(RpcTest, CallsRunAtTheSameTime) {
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

TEST_P(RpcTest, ServesOnAfterABurstWhoseThreadsHaveRetired) {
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

TEST_P(RpcTest, AnEmptyLastReplyIsStillAReply) {
  Serve([](ServerCall& call) {
    EXPECT_FALSE(call.abandoned());
    call.WriteLast(base::Bytes());
    return absl::OkStatus();
  });
  ASSERT_OK(Run(MakeCall()));
  EXPECT_THAT(replies_, testing::ElementsAre(""));
}

TEST_P(RpcTest, AHandlerLearnsThatItsCallerHasGone) {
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

TEST_P(RpcTest, AnUnknownMethodOrAnExceptionFailsOnlyItsCall) {
  Serve([](ServerCall&) -> absl::Status { throw std::length_error("too long"); });
  EXPECT_THAT(Run(MakeCall()), StatusIs(StatusCode::kUnknown, "too long"));
  Call call = MakeCall();
  call.method = "/test.Service/Other";
  EXPECT_THAT(Run(call), StatusIs(StatusCode::kUnimplemented, "no such method"));
}

TEST_P(RpcTest, AnErrorArrivesEvenIfLongAndMidStream) {
  Serve([](ServerCall&) { return absl::NotFoundError("why " + std::string(50'000, '%')); });
  EXPECT_THAT(Run(MakeCall(std::vector(50, base::Bytes(std::string(1 << 20, 'x'))))),
              StatusIs(StatusCode::kNotFound, "why"));
}

TEST_P(RpcTest, ARejectedReplyEndsTheCall) {
  Serve([](ServerCall& call) {
    while (call.Write(base::Bytes("more"))) {
    }
    return absl::OkStatus();
  });
  Call call = MakeCall();
  call.on_reply = [](const base::Bytes&) { return absl::DataLossError("rejected"); };
  EXPECT_THAT(Run(call), StatusIs(StatusCode::kDataLoss, "rejected"));
}

TEST_P(RpcTest, AStuckServerMeetsTheDeadline) {
  std::latch released(1);
  Serve([&](ServerCall&) {
    released.wait();
    return absl::OkStatus();
  });
  EXPECT_THAT(Run(MakeCall(), absl::Milliseconds(50)), StatusIs(StatusCode::kDeadlineExceeded, ""));
  released.count_down();
  server_.reset();
}

TEST_P(RpcTest, AServerThatHasGoneIsUnavailable) {
  Serve(Echo);
  server_.reset();
  EXPECT_THAT(Run(MakeCall()), StatusIs(StatusCode::kUnavailable, ""));
}

TEST_P(RpcTest, AChannelFindsTheNextServerAtItsAddress) {
  Serve(Echo);
  const std::string address = server_->address();
  server_.reset();
  ASSERT_OK_AND_ASSIGN(server_, Server::Start(address, {{kPath, Echo}}));
  const absl::Status first = Run(MakeCall());
  EXPECT_TRUE(first.ok() || absl::IsUnavailable(first)) << first;
  for (int i = 0; i < 2; ++i) EXPECT_OK(Run(MakeCall()));
}

TEST_P(RpcTest, AnotherServerAtTheAddressCountsAsNone) {
  server_ = Server::Start("127.0.0.1:0", {{kPath, Echo}}, {"ours"}).value();
  Call call = MakeCall();
  for (const auto& [name, code] :
       {std::pair("ours", StatusCode::kOk), std::pair("", StatusCode::kOk),
        std::pair("theirs", StatusCode::kUnavailable)}) {
    call.channel = std::make_shared<Channel>(server_->address(), name);
    EXPECT_EQ(Run(call).code(), code) << name;
  }
}

TEST_P(RpcTest, APortInUseIsRefused) {
  Serve(Echo);
  EXPECT_THAT(Server::Start(server_->address(), {{kPath, Echo}}),
              StatusIs(StatusCode::kUnavailable, server_->address()));
}

}  // namespace
}  // namespace tensorkeep::rpc
