#pragma once

#include <absl/time/time.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"

namespace tensorkeep::monitor {

inline constexpr const char* kNothingAllowed =
    "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

struct HttpPage {
  std::string content_type;
  std::function<std::string()> render;  // Called for each request, on several threads at once.
  // Its Content-Security-Policy.
  std::string policy = kNothingAllowed;
  // It tells nothing about the job, and has a browser's user enter the token. So it is the body of
  // its own 401 too.
  bool asks_for_token = false;
};

struct HttpOptions {
  std::string address;  // "host:port"; port 0 picks a free one.
  Credentials credentials;
  std::string advertised_host;  // A further name that a server on loopback answers to.
  absl::Duration request_timeout = absl::Seconds(3);  // For the handshake and the whole request.
  absl::Duration reply_timeout = absl::Seconds(10);
};

// Answers GET requests for a few pages, one request a connection, under the same access rules as
// the RPCs. Its threads take no signal. Destruction waits for a page that is being rendered, and
// for no client.
class HttpServer {
 public:
  using Pages = std::map<std::string, HttpPage>;  // By path.

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const HttpOptions& options, Pages pages);
  virtual ~HttpServer() = default;

  virtual const std::string& address() const = 0;
};

}  // namespace tensorkeep::monitor
