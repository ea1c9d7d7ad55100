#pragma once

#include <absl/time/time.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "base/mutex.h"
#include "kubernetes/api/api.h"
#include "kubernetes/job/manifests.h"
#include "tensorkeep/status.h"

// A job's owner can reach the Kubernetes API, but seldom its pods. So the two talk through the keys
// of the job's ConfigMap, and whoever may patch that may control the job.
namespace tensorkeep::kubernetes {

// From the master.
inline constexpr const char* kStatusKey = "status";
inline constexpr const char* kResultKey = "result";  // What the command prints on stdout.
inline constexpr const char* kExitCodeKey = "exit-code";
inline constexpr const char* kWorkersKey = "workers";  // For its successors, once it has scaled.
// From the owner. It stands until the job has stopped, whichever master that takes.
inline constexpr const char* kStopKey = "stop";

// Empty until the master has ended the job.
std::optional<int> ExitCodeOn(const Json& config_map);

// Leaves a request for the master, and waits for its answer.
absl::Status AskMaster(Api& api, const std::string& job, const std::string& request,
                       absl::Time deadline);

// The master's end of the ConfigMap. No call but Open and Flush waits for the API. Thread-safe.
class JobConfigMap {
 public:
  // The handlers run on the polling thread.
  struct Handlers {
    std::function<void()> on_stop;
    std::function<void(const absl::Status&)> on_error;  // Gets the first of a run of errors.
  };

  // Makes the ConfigMap if need be. `api` must outlive the result.
  static absl::StatusOr<std::unique_ptr<JobConfigMap>> Open(Api& api, const PodPlan& plan,
                                                            Handlers handlers);

  // The ConfigMap as an earlier master has left it.
  const Json& inherited() const { return inherited_; }

  // A value that is not `urgent` may wait for some seconds.
  void Set(const std::string& key, const std::string& value, bool urgent = true);
  // Adds a Kubernetes event to the Job. Too many at once are dropped.
  void Announce(bool warning, const std::string& reason, const std::string& message);

  // Answers each new request with what `handle` returns.
  void Serve(const std::function<absl::Status(const std::string&)>& handle);

  // Waits, for a bounded time, until every value and event has been sent.
  void Flush();

 private:
  JobConfigMap(Api& api, const PodPlan& plan, Handlers handlers, Json inherited);

  void Run(const std::stop_token& stop);
  absl::Status Exchange();
  absl::Status SendEvents();
  void Read(const Json& config_map);

  Api& api_;
  const std::string job_;
  const std::string job_uid_;
  const Handlers handlers_;
  const Json inherited_;

  base::Mutex mutex_;
  base::CondVar changed_;
  Json unsent_ ABSL_GUARDED_BY(mutex_) = Json::object();  // A merge patch of the data.
  absl::Time send_by_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  std::deque<Json> events_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_event_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::map<std::string, std::string> requests_
      ABSL_GUARDED_BY(mutex_);                            // By id, until they are served.
  std::set<std::string> served_ ABSL_GUARDED_BY(mutex_);  // While they are still in the ConfigMap.

  std::jthread thread_;
};

}  // namespace tensorkeep::kubernetes
