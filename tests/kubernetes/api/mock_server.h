#pragma once

#include <gtest/gtest.h>
#include <httplib.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "kubernetes/api/kubeconfig.h"
#include "kubernetes/api/rest_client.h"
#include "tests/support/scratch_dir.h"

namespace tensorkeep::kubernetes::internal {

struct Pem {
  std::string certificate;
  std::string key;
};

// Without an issuer, it is an authority. `alt_names` is as in OpenSSL's configuration.
Pem MakeCertificate(const std::string& name, const Pem* issuer = nullptr,
                    const std::string& alt_names = "");

// A port on loopback that refuses connections until Listen.
class HeldPort {
 public:
  HeldPort();
  HeldPort(const HeldPort&) = delete;
  HeldPort& operator=(const HeldPort&) = delete;
  ~HeldPort();

  int number() const { return number_; }

  // Serves one connection as an HTTP proxy for `port` on loopback. Returns the proxy's request.
  std::string Tunnel(int port) const;
  void Listen() const;

 private:
  int socket_ = -1;
  int number_ = 0;
};

struct Reply {
  enum class End : uint8_t { kClean, kBroken, kSilent };

  int code = 200;
  std::string body = "{}";
  End end = End::kClean;
  httplib::Headers headers;
  std::function<void()> before;  // May be empty.
};

Reply Refusal(int code, const std::string& reason, const std::string& message);

struct Seen {
  std::string Header(const std::string& name) const { return request.get_header_value(name); }
  std::string Query(const std::string& name) const { return request.get_param_value(name); }

  httplib::Request request;
  std::string client_name;  // From its certificate.
  absl::Time at;
};

// Gives scripted replies on loopback, and records what it is asked. Thread-safe.
class MockServer {
 public:
  struct Options {
    bool tls = true;
    bool asks_for_certificate = false;
    std::string alt_names = "IP:127.0.0.1";
  };

  explicit MockServer(const Options& options);
  ~MockServer();

  const Pem& authority() const { return authority_; }
  int port() const { return port_; }
  std::string url() const;

  // One for each request, in order. The last is repeated.
  void Script(const std::vector<Reply>& replies);

  // Waits until there have been at least `count` requests.
  std::vector<Seen> Requests(size_t count = 0);

 private:
  void Serve(const httplib::Request& request, httplib::Response& response);

  const Pem authority_ = MakeCertificate("authority");
  const bool tls_;
  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;

  base::Mutex mutex_;
  base::CondVar changed_;
  std::deque<Reply> script_ ABSL_GUARDED_BY(mutex_) = {Reply()};
  std::vector<Seen> seen_ ABSL_GUARDED_BY(mutex_);
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread listener_;
};

// A mock server and a kubeconfig for it. Nothing of this machine's configuration is in reach.
class MockClusterTest : public testing::Test {
 protected:
  MockClusterTest();

  void StartServer(const MockServer::Options& options);
  Json Kubeconfig() const;

  // These set `api_`.
  absl::Status ConnectTo(const ClusterChoice& choice);
  absl::Status Connect();  // With Kubeconfig().

  absl::Status GetPod() { return api_->Get(Kind::kPod, "p").status(); }
  absl::Status ConnectAndGet();
  Seen LastRequest() { return server_->Requests(1).back(); }

  ScratchDir folder_;
  std::unique_ptr<MockServer> server_;
  Json cluster_;
  Json user_ = {{"token", "the-secret-token"}};
  Surroundings surroundings_;
  ApiLimits limits_ = {.first_pause = absl::Milliseconds(1),
                       .longest_pause = absl::Milliseconds(5)};
  std::stop_source stop_;
  std::unique_ptr<Api> api_;
};

}  // namespace tensorkeep::kubernetes::internal
