#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "kubernetes/api/api.h"
#include "kubernetes/api/http.h"
#include "kubernetes/api/identity_source.h"
#include "kubernetes/api/kubeconfig.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes::internal {

// Times and sizes, which tests shrink.
struct ApiLimits {
  absl::Duration call_timeout = absl::Seconds(60);  // For a call, with all its attempts.
  absl::Duration attempt = absl::Seconds(30);
  absl::Duration first_pause = absl::Milliseconds(200);
  absl::Duration longest_pause = absl::Seconds(5);
  absl::Duration rotation = absl::Seconds(10);  // For a refused token's file to change.
  absl::Duration plugin = absl::Minutes(2);
  absl::Duration watch = absl::Seconds(60);        // The server is asked to end a watch after this.
  absl::Duration watch_slack = absl::Seconds(15);  // A watch that is silent so much longer is dead.
  size_t answer_bytes = 32 << 20;
  size_t list_bytes = 256 << 20;
  size_t log_line_bytes = 256 << 10;
};

// Pauses that double, each shortened at random so that clients do not return in step.
class RetryPauses {
 public:
  explicit RetryPauses(const ApiLimits& limits)
      : next_(limits.first_pause), longest_(limits.longest_pause) {}

  absl::Duration Next();

 private:
  absl::Duration next_;
  absl::Duration longest_;
};

// Whether a call gives up after ApiLimits::call_timeout.
enum class Retries : uint8_t { kBounded, kEndless };

struct Listing {
  std::vector<Json> items;
  std::string resource_version;
  absl::Time asked_at;
};

struct LineRequest {
  std::string target;
  Retries retries = Retries::kBounded;
  absl::Duration silence;
  size_t longest_line = 0;          // The rest of a longer one is replaced by "...".
  std::function<void()> on_accept;  // May be empty.
  std::function<absl::Status(std::string_view)> on_line;
};

// Calls with credentials and retries. Errors are as Api's, and OUT_OF_RANGE for a resource version
// that the server does not have. Thread-safe.
class RestClient {
 public:
  RestClient(const Access& access, const ApiLimits& limits);

  const ApiLimits& limits() const { return limits_; }

  // A call whose answer is one object.
  absl::StatusOr<Json> Call(const HttpRequest& request, const std::stop_token& stop);

  // All pages of `collection`, a target that ends in '?' or '&'. Each item has a name.
  absl::StatusOr<Listing> List(const std::string& collection, Retries retries,
                               const std::stop_token& stop);

  // Tries again only while no line has come.
  absl::Status ReadLines(const LineRequest& request, const std::stop_token& stop);

 private:
  struct Plan;
  struct Document;

  absl::StatusOr<Document> Fetch(const HttpRequest& request, Retries retries,
                                 const std::stop_token& stop);
  absl::StatusOr<Listing> ListOnce(const std::string& collection, Retries retries,
                                   const std::stop_token& stop);
  absl::Status Send(const HttpRequest& request, Plan& plan, const std::stop_token& stop);
  absl::Status Attempt(const HttpRequest& request, const Identity& identity, absl::Time give_up,
                       Plan& plan, const std::stop_token& stop);

  const ApiLimits limits_;
  IdentitySource identities_;
  HttpClient http_;
  // Once the server has answered, an unknown name or a bad certificate is taken for an outage.
  std::atomic<bool> reached_ = false;
};

// The Api of a real server.
absl::StatusOr<std::unique_ptr<Api>> MakeRestApi(const Access& access, const ApiLimits& limits,
                                                 std::stop_token stop);

}  // namespace tensorkeep::kubernetes::internal
