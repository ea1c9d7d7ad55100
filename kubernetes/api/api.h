#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "kubernetes/json.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes {

enum class Kind : uint8_t { kPod, kService, kConfigMap, kSecret, kClaim, kEvent, kJob };

// As kubectl's flags. Each may be empty.
struct ClusterChoice {
  std::string kubeconfig;
  std::string context;
  std::string name_space;
};

// As in the API's queries. Each may be empty.
struct Selector {
  std::string labels;
  std::string fields;
};

struct Deletion {
  std::optional<int64_t> grace_seconds;
  std::string uid;  // If not empty, another object of that name is left alone.
};

struct LogRequest {
  std::string container;
  std::optional<int64_t> tail_lines;
  bool follow = false;
  bool timestamps = false;  // Each line starts with its time in RFC 3339, and a space.
  std::optional<absl::Time> since;
};

// One namespace of a Kubernetes API server. Thread-safe.
//
// A call outwaits throttling, a server that is away, and a token that has been rotated, for a
// bounded time; then it is UNAVAILABLE. Other errors carry the server's message: NOT_FOUND,
// ALREADY_EXISTS, ABORTED (a conflict), UNAUTHENTICATED, PERMISSION_DENIED, RESOURCE_EXHAUSTED (a
// quota) and INVALID_ARGUMENT. A Create whose first answer was lost may be ALREADY_EXISTS.
class Api {
 public:
  // From the user's kubeconfig, or else from the service account of the pod that this runs in.
  // Makes no call. A request to `stop` ends all calls, present and future, with CANCELLED.
  static absl::StatusOr<std::unique_ptr<Api>> Connect(const ClusterChoice& choice,
                                                      std::stop_token stop = {});
  // Connects with the pod's service account, whatever kubeconfig there is.
  static absl::StatusOr<std::unique_ptr<Api>> ConnectInCluster(std::stop_token stop = {});

  virtual ~Api() = default;

  virtual const std::string& name_space() const = 0;

  virtual absl::StatusOr<Json> Get(Kind kind, const std::string& name) = 0;
  virtual absl::StatusOr<std::vector<Json>> List(Kind kind, const Selector& selector) = 0;
  virtual absl::StatusOr<Json> Create(Kind kind, const Json& object) = 0;
  // A JSON merge patch.
  virtual absl::StatusOr<Json> Patch(Kind kind, const std::string& name, const Json& patch) = 0;
  // OK if there is no such object. Those that it owns go too.
  virtual absl::Status Delete(Kind kind, const std::string& name, const Deletion& how) = 0;

  // Gives each line without its end, until the log ends or `on_line` fails. It does not reconnect
  // once a line has come.
  virtual absl::Status ReadLog(const std::string& pod, const LogRequest& request,
                               const std::function<absl::Status(std::string_view)>& on_line,
                               const std::stop_token& stop) = 0;

  // All run on the thread that called Watch.
  struct Watcher {
    // An object's newest state, once for each resource version.
    std::function<void(const Json&)> on_change;
    // An object's last known state, once, even if it went while the watch was broken.
    std::function<void(const Json&)> on_gone;
    // After each whole listing has been given, with the time at which it was asked for. May be
    // empty.
    std::function<void(absl::Time)> on_listed;
  };

  // Lists, then watches, and reconnects or lists again as often as that takes. Returns CANCELLED
  // after a request to `stop`, or an error that will not pass, such as a missing permission.
  virtual absl::Status Watch(Kind kind, const Selector& selector, const Watcher& watcher,
                             const std::stop_token& stop) = 0;
};

}  // namespace tensorkeep::kubernetes
