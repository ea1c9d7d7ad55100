#pragma once

#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes::internal {

// Where an API server is, and how to reach and verify it.
struct Endpoint {
  bool tls = true;
  std::string host;  // An IPv6 address is in brackets.
  std::string port;
  std::string path_prefix;  // Has no '/' at its end.
  std::string authority;    // PEM. If empty, the system's authorities are trusted.
  bool skip_verification = false;
  std::string tls_name;  // The name that the certificate must have, if not `host`.
  std::string proxy;     // May hold a password.
  std::string no_proxy;

  std::string Url() const {
    return absl::StrCat(tls ? "https://" : "http://", host, ":", port, path_prefix);
  }
};

// What a call presents. Each may be empty.
struct Identity {
  std::string token;
  std::string certificate;  // PEM, as is the key.
  std::string key;

  bool operator==(const Identity&) const = default;
};

// Fills in the scheme, which is https if there is none, the host, the port and the path.
absl::StatusOr<Endpoint> ParseServerUrl(const std::string& url);

// For a segment of a path, or a value in a query.
std::string EscapeForUrl(std::string_view text);

struct HttpRequest {
  std::string method = "GET";
  std::string target;  // The path and the query, escaped.
  std::string content_type;
  std::string body;
};

// Takes the body of a 2xx answer. Both run on the calling thread, outside libcurl.
struct HttpReceiver {
  std::function<void()> on_start;
  std::function<absl::Status(std::string_view)> on_data;  // An error ends the exchange.
};

struct HttpLimits {
  absl::Time answer_by;  // For the headers, and all of an answer that is not 2xx.
  absl::Time end_by;
  absl::Duration silence;  // The longest wait for more of the body.
};

struct HttpAnswer {
  int code = 0;
  absl::Duration retry_after;
  std::string refusal;  // The start of the body, unless the code is 2xx.

  bool accepted() const { return code / 100 == 2; }
};

// Single exchanges with one server, over connections that are kept. Follows no redirect.
// Thread-safe.
class HttpClient {
 public:
  explicit HttpClient(Endpoint endpoint);
  ~HttpClient();

  const Endpoint& endpoint() const { return endpoint_; }

  // Errors are the receiver's, CANCELLED, FAILED_PRECONDITION for what looks like a mistake in the
  // configuration (a certificate, a name), and otherwise UNAVAILABLE.
  absl::StatusOr<HttpAnswer> Exchange(const HttpRequest& request, const Identity& identity,
                                      const HttpLimits& limits, const HttpReceiver& receiver,
                                      const std::stop_token& stop);

 private:
  class Lane;  // A connection, for one exchange at a time.

  const Endpoint endpoint_;

  base::Mutex mutex_;
  std::vector<std::unique_ptr<Lane>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::kubernetes::internal
