#include "rpc/auth/peer_user.h"

#include <gtest/gtest.h>
#include <netdb.h>
#include <sys/fsuid.h>
#include <sys/socket.h>

#include <future>

#include "tests/support/status_matchers.h"

namespace tensorkeep::rpc {
namespace {

// Where the server listens, and the address that the client calls.
class PeerUserTest : public testing::TestWithParam<std::pair<std::string, const char*>> {
 protected:
  void SetUp() override {
    const absl::StatusOr<Listener> listener = Listener::Open(GetParam().first + ":0");
    if (!listener.ok()) GTEST_SKIP() << listener.status();
    std::promise<Socket> accepted;
    const std::jthread accepting =
        listener->AcceptOnThread([&](Socket client) { accepted.set_value(std::move(client)); });
    const std::string port = listener->address().substr(GetParam().first.size() + 1);
    const addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    ASSERT_EQ(getaddrinfo(GetParam().second, port.c_str(), &hints, &found), 0);
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> to(found, freeaddrinfo);
    setfsuid(user_);  // For this thread alone. It decides whose a new socket is.
    client_.emplace(socket(to->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    setfsuid(geteuid());
    if (client_->get() < 0) GTEST_SKIP() << "no IPv6";
    ASSERT_EQ(connect(client_->get(), to->ai_addr, to->ai_addrlen), 0);
    accepted_.emplace(accepted.get_future().get());
  }

  const uid_t user_ = geteuid() == 0 ? 54321 : geteuid();
  std::optional<Socket> client_;
  std::optional<Socket> accepted_;
};

TEST_P(PeerUserTest, BothWaysFindTheClientsUser) {
  EXPECT_EQ(PeerUserByNetlink(*accepted_), user_);
  EXPECT_EQ(PeerUserByProc(*accepted_), user_);
  EXPECT_EQ(IsFromOwner(*accepted_), user_ == geteuid());
  EXPECT_TRUE(IsFromOwner(*client_));
}

// Its request may still be waiting to be read, and the kernel shows its socket as root's.
TEST_P(PeerUserTest, AClientThatHasClosedIsNobodys) {
  client_.reset();
  EXPECT_EQ(PeerUserByNetlink(*accepted_), std::nullopt);
  EXPECT_EQ(PeerUserByProc(*accepted_), std::nullopt);
  EXPECT_FALSE(IsFromOwner(*accepted_));
}

INSTANTIATE_TEST_SUITE_P(Loopback, PeerUserTest,
                         testing::Values(std::pair("127.0.0.1", "127.0.0.1"),
                                         std::pair("127.0.0.1", "::ffff:127.0.0.1"),
                                         std::pair("[::ffff:127.0.0.1]", "127.0.0.1"),
                                         std::pair("[::1]", "::1")));

TEST(OwnerOnlyTest, HoldsOnLoopbackUnlessCallersProveThemselvesOtherwise) {
  EXPECT_TRUE(IsForOwnerOnly("localhost:1", {}));
  EXPECT_TRUE(IsForOwnerOnly("[::1]:1", {.tls_cert = "cert"}));
  EXPECT_FALSE(IsForOwnerOnly("127.0.0.1:1", {.token = "secret"}));
  EXPECT_FALSE(IsForOwnerOnly("127.0.0.1:1", {.tls_cert = "cert", .mutual_tls = true}));
  EXPECT_FALSE(IsForOwnerOnly("0.0.0.0:1", {}));
}

}  // namespace
}  // namespace tensorkeep::rpc
