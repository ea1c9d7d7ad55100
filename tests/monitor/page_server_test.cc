#include "monitor/page_server.h"

#include <fcntl.h>
#include <httplib.h>

#include <filesystem>
#include <future>
#include <set>

#include "rpc/server/listener.h"
#include "tests/monitor/identity.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::monitor {
namespace {

using absl::StatusCode;
using rpc::Socket;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr size_t kLargeBytes = size_t{16} << 20;  // More than the sockets' buffers hold.
constexpr int kNoReply = -1;

std::set<int> OpenSockets() {
  std::set<int> sockets;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (std::filesystem::read_symlink(entry, closed).string().starts_with("socket:")) {
      sockets.insert(std::stoi(entry.path().filename()));
    }
  }
  return sockets;
}

class HttpServerTest : public testing::Test {
 protected:
  absl::Status Start() {
    server_.reset();
    TK_ASSIGN_OR_RETURN(server_, ServePages(options_, pages_));
    return absl::OkStatus();
  }

  int port() const {
    return std::stoi(server_->address().substr(server_->address().rfind(':') + 1));
  }

  static int CodeOf(const httplib::Result& reply) { return reply ? reply->status : kNoReply; }

  httplib::Result Get(const std::string& path, const httplib::Headers& headers = {}) const {
    httplib::Client client("127.0.0.1", port());
    client.set_read_timeout(120);
    return client.Get(path, headers);
  }

  // Connects, and sends as much of `bytes` as the server takes.
  Socket Send(const std::string& bytes) const {
    Socket client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in to = {AF_INET, htons(port()), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(client.get(), reinterpret_cast<const sockaddr*>(&to), sizeof(to)), 0);
    send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return client;
  }

  // Until the server closes the connection.
  static std::string Receive(const Socket& client) {
    std::string all;
    std::array<char, 65536> buffer;
    for (ssize_t size = 0; (size = recv(client.get(), buffer.data(), buffer.size(), 0)) > 0;) {
      all.append(buffer.data(), size);
    }
    return all;
  }

  // No timeout helps a test along unless it asks for one.
  http::Options options_ = {.address = "127.0.0.1:0",
                            .request_timeout = absl::InfiniteDuration(),
                            .reply_timeout = absl::InfiniteDuration()};
  Pages pages_ = {
      {"/page", {"text/plain", [] { return "hello"; }}},
      {"/large", {"application/octet-stream", [] { return std::string(kLargeBytes, 'x'); }}}};
  std::unique_ptr<http::Server> server_;
};

TEST_F(HttpServerTest, ServesItsPagesToGetAlone) {
  ASSERT_OK(Start());
  const httplib::Result page = Get("/page?ignored=1", {{"Accept-Encoding", "br, gzip"}});
  ASSERT_EQ(CodeOf(page), 200);
  EXPECT_EQ(page->body, "hello");
  EXPECT_EQ(page->get_header_value("Content-Type"), "text/plain");
  EXPECT_EQ(page->get_header_value("Content-Encoding"), "gzip");
  EXPECT_THAT(Receive(Send("GET /large HTTP/1.0\r\n\r\n")).size(), testing::Gt(kLargeBytes));
  EXPECT_THAT(Receive(Send("HEAD /page HTTP/1.1\r\n\r\n")),
              AllOf(StartsWith("HTTP/1.1 200"), EndsWith("\r\n\r\n")));
  EXPECT_THAT(Receive(Send("GET / HTTP/1.1\r\n\r\n")),
              AllOf(StartsWith("HTTP/1.1 404"), HasSubstr("/page")));
  EXPECT_THAT(Receive(Send("POST /page HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n")),
              StartsWith("HTTP/1.1 405"));
}

TEST_F(HttpServerTest, DemandsTheToken) {
  options_.credentials.token = "a+b%41/c=";
  ASSERT_OK(Start());
  for (const char* wrong : {"Bearer", "Bearer a+b%41/c", "Bearer a+b%41/c==", "Bearer a+b%41/d=",
                            "Bearer a+bA/c=", "Basic  a+b%41/c=", "a+b%41/c="}) {
    EXPECT_EQ(CodeOf(Get("/page", {{"Authorization", wrong}})), 401) << wrong;
  }
  const httplib::Result bare = Get("/missing");
  ASSERT_EQ(CodeOf(bare), 401);
  EXPECT_EQ(bare->get_header_value("WWW-Authenticate"), "Bearer");
  EXPECT_EQ(CodeOf(Get("/page", {{"Authorization", "Bearer a+b%41/c="}})), 200);
  EXPECT_EQ(CodeOf(Get("/page", {{"authorization", "bearer a+b%41/c="}})), 200);
}

TEST_F(HttpServerTest, OutlivesBadRequests) {
  ASSERT_OK(Start());
  for (const std::string& bad : {std::string("\r\n\r\n"), std::string("\0\xff\n\r\n\r\n", 7),
                                 std::string("GET /page HTTP/9\r\n\r\n")}) {
    EXPECT_THAT(Receive(Send(bad)), StartsWith("HTTP/1.1 400"));
  }
  EXPECT_EQ(Receive(Send("GET /page HTTP/1.1\r\nEndless: " + std::string(1 << 20, 'x'))), "");
  EXPECT_THAT(
      Receive(Send("GET /page HTTP/1.1\r\nRange: bytes=1-" + std::string(8000, '1') + "\r\n\r\n")),
      AllOf(StartsWith("HTTP/1.1 200"), EndsWith("hello")));
  Send("GET /large HTTP/1.1\r\n\r\n");  // Hangs up at once.
  EXPECT_EQ(CodeOf(Get("/page")), 200);
}

TEST_F(HttpServerTest, DropsClientsThatDoNotAsk) {
  options_.request_timeout = absl::Milliseconds(20);
  ASSERT_OK(Start());
  std::vector<Socket> idle;
  idle.reserve(12);
  for (int i = 0; i < 12; ++i) idle.push_back(Send(i % 2 == 0 ? "" : "GET /pa"));
  for (const Socket& client : idle) EXPECT_EQ(Receive(client), "");
}

TEST_F(HttpServerTest, DropsClientsThatDoNotRead) {
  options_.reply_timeout = absl::Milliseconds(20);
  std::promise<void> rendered;
  pages_["/large"].render = [&] {
    rendered.set_value();
    return std::string(kLargeBytes, 'x');
  };
  ASSERT_OK(Start());
  const size_t before = OpenSockets().size();
  const Socket client = Send("GET /large HTTP/1.1\r\n\r\n");
  rendered.get_future().wait();
  ASSERT_TRUE(Eventually([&] { return OpenSockets().size() == before + 1; }));
  EXPECT_LT(Receive(client).size(), kLargeBytes);
}

TEST_F(HttpServerTest, StopsWithClientsConnectedAndPassesNoSocketToAChild) {
  const std::set<int> inherited = OpenSockets();
  ASSERT_OK(Start());
  const Socket idle = Send("");
  const Socket not_reading = Send("GET /large HTTP/1.1\r\n\r\n");
  // The listener, and both ends of each connection.
  ASSERT_TRUE(Eventually([&] { return OpenSockets().size() == inherited.size() + 5; }));
  for (const int open : OpenSockets()) {
    EXPECT_TRUE(inherited.contains(open) || (fcntl(open, F_GETFD) & FD_CLOEXEC) != 0);
  }
  server_.reset();
  EXPECT_EQ(Receive(idle), "");
}

TEST_F(HttpServerTest, APortHasOneServerAndIsFreeRightAfterIt) {
  ASSERT_OK(Start());
  options_.address = server_->address();
  EXPECT_THAT(ServePages(options_, pages_),
              StatusIs(StatusCode::kUnavailable, options_.address + ": the port is in use"));
  EXPECT_THAT(Receive(Send("GET /page HTTP/1.1\r\n\r\n")), EndsWith("hello"));
  for (int i = 0; i < 20; ++i) ASSERT_OK(Start());
  EXPECT_EQ(CodeOf(Get("/page")), 200);
}

TEST_F(HttpServerTest, RefusesWhatIsNoAddress) {
  for (const char* address : {"", "127.0.0.1", ":80", "127.0.0.1:", "127.0.0.1:-1", "[::1]",
                              "127.0.0.1:65536", "127.0.0.1:http"}) {
    options_.address = address;
    EXPECT_THAT(Start(), StatusIs(StatusCode::kInvalidArgument, "HOST:PORT")) << address;
  }
}

class HttpsServerTest : public HttpServerTest {
 protected:
  HttpsServerTest() {
    options_.credentials = {.tls_cert = leaf_.CertificatePem() + middle_.CertificatePem(),
                            .tls_key = leaf_.KeyPem(),
                            .tls_ca = root_.CertificatePem()};
  }

  httplib::Result GetSecurely(const Identity& trusted, const Identity* own = nullptr,
                              const std::string& path = "/page",
                              const httplib::Headers& headers = {}) const {
    const std::string certificate = own ? scratch_.Write("own.pem", own->CertificatePem()) : "";
    const std::string key = own ? scratch_.Write("own.key", own->KeyPem()) : "";
    httplib::SSLClient client("127.0.0.1", port(), certificate, key);
    client.set_ca_cert_path(scratch_.Write("ca.pem", trusted.CertificatePem()));
    client.set_read_timeout(120);
    return client.Get(path, headers);
  }

  const ScratchDir scratch_;
  const Identity root_{"root", Identity::Kind::kAuthority};
  const Identity middle_{"middle", Identity::Kind::kAuthority, &root_};
  const Identity leaf_{"leaf", Identity::Kind::kLeaf, &middle_};
  const Identity stranger_{"stranger", Identity::Kind::kAuthority};
};

TEST_F(HttpsServerTest, ServesOnlyHttpsWithItsWholeChain) {
  ASSERT_OK(Start());
  const httplib::Result large = GetSecurely(root_, nullptr, "/large");
  ASSERT_EQ(CodeOf(large), 200);
  EXPECT_EQ(large->body.size(), kLargeBytes);
  EXPECT_EQ(GetSecurely(stranger_).error(), httplib::Error::SSLServerVerification);
  EXPECT_EQ(CodeOf(Get("/page")), kNoReply);

  const Socket in_handshake = Send("\x16\x03\x01");
  EXPECT_EQ(CodeOf(GetSecurely(root_)), 200);
  server_.reset();
  EXPECT_EQ(Receive(in_handshake), "");
}

TEST_F(HttpsServerTest, MutualTlsDemandsACertificateOfTheCaAndStillTheToken) {
  options_.credentials.mutual_tls = true;
  options_.credentials.tls_ca.insert(0,
                                     Identity("old", Identity::Kind::kAuthority).CertificatePem());
  options_.credentials.token = "token";
  ASSERT_OK(Start());
  const httplib::Headers token = {{"Authorization", "Bearer token"}};
  const Identity known("known", Identity::Kind::kLeaf, &root_);
  const Identity unknown("unknown", Identity::Kind::kLeaf, &stranger_);
  EXPECT_EQ(CodeOf(GetSecurely(root_, nullptr, "/page", token)), kNoReply);
  EXPECT_EQ(CodeOf(GetSecurely(root_, &unknown, "/page", token)), kNoReply);
  EXPECT_EQ(CodeOf(GetSecurely(root_, &known)), 401);
  EXPECT_EQ(CodeOf(GetSecurely(root_, &known, "/page", token)), 200);
}

TEST_F(HttpsServerTest, BrokenSettingsStartNoServer) {
  const std::string cert = leaf_.CertificatePem();
  const std::string key = leaf_.KeyPem();
  const std::vector<std::pair<Credentials, std::string>> cases = {
      {{.tls_cert = cert}, "both a certificate and its key"},
      {{.tls_key = key}, "both a certificate and its key"},
      {{.tls_ca = cert}, "both a certificate and its key"},
      {{.mutual_tls = true}, "both a certificate and its key"},
      {{.tls_cert = "text", .tls_key = key}, "certificate: it has no certificate"},
      {{.tls_cert = cert + cert.substr(0, 200), .tls_key = key}, "damaged or cut short"},
      {{.tls_cert = cert, .tls_key = leaf_.KeyPem("password")}, "without a passphrase"},
      {{.tls_cert = cert, .tls_key = root_.KeyPem()}, "key: it does not match"},
      {{.tls_cert = cert, .tls_key = key, .mutual_tls = true}, "needs the CA"},
      {{.tls_cert = cert, .tls_key = key, .tls_ca = key, .mutual_tls = true},
       "CA: it has no certificate"}};
  for (const auto& [credentials, cause] : cases) {
    options_.credentials = credentials;
    EXPECT_THAT(Start(), StatusIs(StatusCode::kInvalidArgument, cause));
  }
}

TEST_F(HttpServerTest, WithoutATokenItAnswersOnlyToItsOwnNames) {
  ASSERT_OK(Start());
  EXPECT_EQ(CodeOf(Get("/page", {{"Host", "localhost:8000"}})), 200);
  EXPECT_EQ(CodeOf(Get("/page", {{"Host", "rebound.example:8000"}})), 403);
}

}  // namespace
}  // namespace tensorkeep::monitor
