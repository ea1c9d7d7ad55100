#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <atomic>

#include "base/mutex.h"
#include "proto/methods.h"
#include "proto/reflection.pb.h"
#include "rpc/retry.h"
#include "rpc/server/health.h"
#include "tests/support/certificates.h"
#include "tests/support/later.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::rpc {
namespace {

using absl::StatusCode;

constexpr const char* kReflect = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
constexpr const char* kReflectAlpha =
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
constexpr const char* kCheckHealth = "/grpc.health.v1.Health/Check";

class AccessTest : public testing::Test {
 protected:
  absl::Status Serve(ServerOptions options) {
    const auto echo = [this](ServerCall& call) {
      ++handled_;
      while (const std::optional<base::Bytes> message = call.Read()) call.Write(*message);
      return absl::OkStatus();
    };
    TK_ASSIGN_OR_RETURN(server_, Server::Start("127.0.0.1:0",
                                               {{proto::methods::kGetCluster, echo},
                                                {proto::methods::kDescribe, echo}},
                                               std::move(options)));
    return absl::OkStatus();
  }

  std::shared_ptr<Channel> ChannelWith(const Credentials& credentials,
                                       const char* name = "") const {
    return std::make_shared<Channel>(server_->address(), name, credentials);
  }

  // Its messages are large enough for a refusal to come while they are being sent.
  static absl::Status Try(std::shared_ptr<Channel> channel,
                          const char* method = proto::methods::kDescribe, size_t messages = 1) {
    reflection::Request request;
    request.set_host(std::string(1 << 20, 'x'));
    Call call = {std::move(channel), method, std::vector(messages, Serialize(request)),
                 [](const base::Bytes&) { return absl::OkStatus(); }, messages == 1};
    RunCalls({&call, 1}, Later());
    return call.status;
  }

  reflection::Reply Reflect(const reflection::Request& request) const {
    return CallUnary<reflection::Reply>(ChannelWith({}), kReflect, request, Later()).value();
  }

  const TestCa ca_;
  const Credentials trusting_ = {.tls_ca = ca_.certificate()};
  std::atomic<int> handled_ = 0;
  std::unique_ptr<Server> server_;
};

TEST_F(AccessTest, EveryMethodRefusesAMissingOrWrongToken) {
  ASSERT_OK(Serve({.credentials = {.token = "secret"}}));
  const auto all = {proto::methods::kGetCluster, proto::methods::kDescribe, kReflect,
                    kReflectAlpha};
  for (const char* token : {"", "secreT", "secre", "secret2"}) {
    const auto channel = ChannelWith({.token = token});
    for (const char* method : all) {
      for (const size_t messages : {1, 12}) {
        const absl::Status status = Try(channel, method, messages);
        EXPECT_THAT(status, StatusIs(StatusCode::kUnauthenticated, "TENSORKEEP_TOKEN_FILE"));
        EXPECT_THAT(status.ToString(), testing::Not(testing::HasSubstr("secre")));
      }
    }
  }
  EXPECT_EQ(handled_, 0);
  for (const char* method : all) EXPECT_OK(Try(ChannelWith({.token = "secret"}), method, 2));
}

TEST_F(AccessTest, ARefusedCallerGetsNoSharedMemory) {
  ASSERT_OK(Serve({.credentials = {.token = "right"}}));
  const std::shared_ptr<Channel> channel = ChannelWith({.token = "wrong"});
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Try(channel).code(), StatusCode::kUnauthenticated);
  EXPECT_EQ(handled_, 0);
}

TEST_F(AccessTest, TheObserverHearsOfEachCallAndARefusalIsNotRetried) {
  base::Mutex mutex;
  std::vector<std::pair<std::string, StatusCode>> heard;
  const auto observer = [&](const std::string& method, StatusCode code, absl::Duration) {
    const base::MutexLock lock(mutex);
    heard.emplace_back(method, code);
  };
  ASSERT_OK(Serve({.credentials = {.token = "secret"}, .observer = observer}));
  EXPECT_OK(Try(ChannelWith({.token = "secret"})));
  const reflection::Request request;
  EXPECT_THAT(CallWithRetries<reflection::Reply>(ChannelWith({}), kReflect, request, Later(), {}),
              StatusIs(StatusCode::kUnauthenticated, "no token"));
  server_.reset();
  EXPECT_THAT(heard, testing::ElementsAre(testing::Pair(proto::methods::kDescribe, StatusCode::kOk),
                                          testing::Pair(kReflect, StatusCode::kUnauthenticated)));
}

TEST_F(AccessTest, AnotherJobsServerAtAShardsAddressCountsAsNone) {
  ASSERT_OK(Serve({"theirs", {.token = "theirs"}}));
  EXPECT_THAT(Try(ChannelWith({.token = "ours"}, "ours")),
              StatusIs(StatusCode::kUnavailable, "another server"));
  EXPECT_THAT(Try(ChannelWith({}, "theirs")), StatusIs(StatusCode::kUnauthenticated, "token"));
  ASSERT_OK(Serve({"theirs", TestCa().Issue()}));
  EXPECT_THAT(Try(ChannelWith(trusting_, "ours")), StatusIs(StatusCode::kUnavailable, "TLS"));
}

TEST_F(AccessTest, TlsNeedsTheRightCa) {
  ASSERT_OK(Serve({.credentials = ca_.Issue()}));
  EXPECT_OK(Try(ChannelWith(trusting_), proto::methods::kDescribe, 12));
  EXPECT_THAT(Try(ChannelWith({.tls_ca = TestCa().certificate()})),
              StatusIs(StatusCode::kUnauthenticated, "TENSORKEEP_TLS_CA"));
  EXPECT_THAT(Try(ChannelWith({})), StatusIs(StatusCode::kUnavailable, "TENSORKEEP_TLS_CA"));
  EXPECT_EQ(handled_, 1);
}

TEST_F(AccessTest, TlsNeedsTheRightName) {
  ASSERT_OK(Serve({.credentials = ca_.Issue({"job"})}));
  EXPECT_OK(Try(ChannelWith({.tls_ca = ca_.certificate(), .tls_server_name = "job"})));
  for (const char* name : {"", "other"}) {
    EXPECT_THAT(Try(ChannelWith({.tls_ca = ca_.certificate(), .tls_server_name = name})),
                StatusIs(StatusCode::kUnauthenticated, "TENSORKEEP_TLS_SERVER_NAME"));
  }
}

TEST_F(AccessTest, TlsRefusesAPlainServerButWaitsForOneThatIsDown) {
  ASSERT_OK(Serve({}));
  const auto channel = ChannelWith(trusting_);
  EXPECT_THAT(Try(channel), StatusIs(StatusCode::kUnauthenticated, "no TLS settings"));
  server_.reset();
  EXPECT_TRUE(IsTransient(Try(channel)));
}

TEST_F(AccessTest, MutualTlsNeedsACertificateFromTheCa) {
  Credentials server = ca_.Issue();
  server.mutual_tls = true;
  ASSERT_OK(Serve({.credentials = server}));
  Credentials stranger = TestCa().Issue();
  stranger.tls_ca = ca_.certificate();
  for (const Credentials& refused : {trusting_, stranger}) {
    EXPECT_THAT(Try(ChannelWith(refused)).ToString(), testing::HasSubstr("TENSORKEEP_TLS_CERT"));
  }
  EXPECT_EQ(handled_, 0);
  EXPECT_OK(Try(ChannelWith(ca_.Issue({"client"}))));
}

TEST_F(AccessTest, AServerRefusesCredentialsThatCannotWork) {
  EXPECT_THAT(Serve({.credentials = trusting_}),
              StatusIs(StatusCode::kInvalidArgument, "needs a certificate"));
  EXPECT_THAT(Serve({.credentials = {.mutual_tls = true}}),
              StatusIs(StatusCode::kInvalidArgument, "mutual TLS"));
}

TEST_F(AccessTest, ReflectionDescribesJustTheServersServices) {
  ASSERT_OK(Serve({}));
  reflection::Request request;
  request.set_list_services("*");
  const reflection::Reply listed = Reflect(request);
  ASSERT_EQ(listed.services().all_size(), 2);
  EXPECT_EQ(listed.services().all(0).name(), "tensorkeep.v1.Cluster");
  EXPECT_EQ(listed.services().all(1).name(), "tensorkeep.v1.Shard");

  request.set_file_containing_symbol("tensorkeep.v1.Cluster.GetModel");
  const reflection::Reply described = Reflect(request);
  std::vector<std::string> sent;
  std::vector<std::string> needed = {"proto/cluster.proto"};
  for (const std::string& bytes : described.files().descriptors()) {
    google::protobuf::FileDescriptorProto file;
    ASSERT_TRUE(file.ParseFromString(bytes));
    sent.push_back(file.name());
    needed.insert(needed.end(), file.dependency().begin(), file.dependency().end());
  }
  EXPECT_THAT(needed, testing::Each(testing::AnyOfArray(sent)));

  for (const char* symbol : {"tensorkeep.reflection.Reply", "nothing", ""}) {
    request.set_file_containing_symbol(symbol);
    EXPECT_EQ(Reflect(request).error().code(), static_cast<int>(StatusCode::kNotFound)) << symbol;
  }
}

// HealthCheckRequest and HealthCheckResponse have one field each.
base::Bytes HealthOf(const std::string& service) {
  return base::Bytes("\x0a" + std::string(1, static_cast<char>(service.size())) + service);
}
constexpr const char* kServing = "\x08\x01";
constexpr const char* kNotServing = "\x08\x02";

TEST_F(AccessTest, HealthNeedsNoTokenAndOffersNothingElse) {
  ASSERT_OK_AND_ASSIGN(const auto health, HealthServer::Start("127.0.0.1:0"));
  const auto channel = std::make_shared<Channel>(health->address());
  const auto ask = [&](const char* method, const std::string& service) {
    std::string answer;
    Call call = {channel, method, {HealthOf(service)}, [&](const base::Bytes& reply) {
                   answer = reply.ToString();
                   return absl::OkStatus();
                 }};
    RunCalls({&call, 1}, Later());
    return call.status.ok() ? answer : absl::StatusCodeToString(call.status.code());
  };
  EXPECT_EQ(ask(kCheckHealth, ""), kServing);
  EXPECT_EQ(ask(kCheckHealth, "ready"), kNotServing);
  health->SetReady(true);
  EXPECT_EQ(ask(kCheckHealth, "ready"), kServing);
  EXPECT_EQ(ask(kCheckHealth, "other"), "NOT_FOUND");
  EXPECT_EQ(ask(kReflectAlpha, ""), "UNIMPLEMENTED");
  EXPECT_THAT(HealthServer::Start(health->address()), StatusIs(StatusCode::kUnavailable, "in use"));

  ASSERT_OK(Serve({.credentials = {.token = "secret"}}));
  EXPECT_THAT(Try(ChannelWith({}), kCheckHealth), StatusIs(StatusCode::kUnimplemented, ""));
}

TEST(HealthTest, AWatchFollowsReadinessAndEndsWithTheServer) {
  ASSERT_OK_AND_ASSIGN(auto health, HealthServer::Start("127.0.0.1:0"));
  std::vector<std::string> seen;
  Call watch = {std::make_shared<Channel>(health->address()),
                "/grpc.health.v1.Health/Watch",
                {HealthOf(HealthServer::kReadyService)},
                [&](const base::Bytes& reply) {
                  seen.push_back(reply.ToString());
                  if (seen.size() == 1) health->SetReady(true);
                  if (seen.size() == 2) health.reset();
                  return absl::OkStatus();
                }};
  RunCalls({&watch, 1}, Later());
  EXPECT_THAT(seen, testing::ElementsAre(kNotServing, kServing));
  EXPECT_FALSE(absl::IsDeadlineExceeded(watch.status));
}

}  // namespace
}  // namespace tensorkeep::rpc
