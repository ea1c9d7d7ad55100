#pragma once

#include <absl/time/clock.h>

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "kubernetes/api/api.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes {

// Keeps what is created, and tells its watcher only what a test has it tell. That gives the orders
// of events which a real cluster seldom does.
class FakeApi final : public Api {
 public:
  const std::string& name_space() const override { return name_space_; }

  absl::StatusOr<Json> Get(Kind kind, const std::string& name) override {
    const base::MutexLock lock(mutex_);
    const auto found = objects_.find({kind, name});
    if (found == objects_.end()) return absl::NotFoundError(name);
    return found->second;
  }

  absl::StatusOr<std::vector<Json>> List(Kind /*kind*/, const Selector& /*selector*/) override {
    return absl::UnimplementedError("List");
  }

  absl::StatusOr<Json> Create(Kind kind, const Json& object) override {
    const base::MutexLock lock(mutex_);
    if (kind == Kind::kPod) TK_RETURN_IF_ERROR(refusal_);
    if (objects_.emplace(std::pair(kind, NameOf(object)), object).second) return object;
    return absl::AlreadyExistsError(NameOf(object));
  }

  absl::StatusOr<Json> Patch(Kind /*kind*/, const std::string& /*name*/,
                             const Json& /*patch*/) override {
    return absl::UnimplementedError("Patch");
  }

  absl::Status Delete(Kind /*kind*/, const std::string& name, const Deletion& how) override {
    const base::MutexLock lock(mutex_);
    deletions_[name] = how.grace_seconds.value_or(kUsualGrace);
    return absl::OkStatus();
  }

  absl::Status ReadLog(const std::string& /*pod*/, const LogRequest& /*request*/,
                       const std::function<absl::Status(std::string_view)>& /*on_line*/,
                       const std::stop_token& /*stop*/) override {
    return absl::UnimplementedError("ReadLog");
  }

  absl::Status Watch(Kind /*kind*/, const Selector& /*selector*/, const Watcher& watcher,
                     const std::stop_token& stop) override {
    const auto has_event = [this]()
                               ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !events_.empty(); };
    while (true) {
      std::function<void(const Watcher&)> event;
      {
        const base::MutexLock lock(mutex_);
        if (!changed_.Wait(mutex_, absl::InfiniteFuture(), has_event, stop)) break;
        event = events_.front();
      }
      event(watcher);
      const base::MutexLock lock(mutex_);
      events_.pop_front();
    }
    return absl::CancelledError();
  }

  void Change(const Json& pod) {
    Tell([pod](const Watcher& to) { to.on_change(pod); });
  }
  void Remove(const Json& pod) {
    Tell([pod](const Watcher& to) { to.on_gone(pod); });
  }
  void EndListing() {
    Tell([](const Watcher& to) { to.on_listed(absl::Now()); });
  }

  bool HasToldAll() {
    const base::MutexLock lock(mutex_);
    return events_.empty();
  }

  void RefusePods(absl::Status refusal) {
    const base::MutexLock lock(mutex_);
    refusal_ = std::move(refusal);
  }

  static constexpr int64_t kUsualGrace = 30;

  // With the grace that each was given.
  std::map<std::string, int64_t> deletions() {
    const base::MutexLock lock(mutex_);
    return deletions_;
  }

 private:
  void Tell(std::function<void(const Watcher&)> event) {
    const base::MutexLock lock(mutex_);
    events_.push_back(std::move(event));
    changed_.NotifyAll();
  }

  const std::string name_space_ = "space";
  base::Mutex mutex_;
  base::CondVar changed_;
  std::map<std::pair<Kind, std::string>, Json> objects_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, int64_t> deletions_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::function<void(const Watcher&)>> events_ ABSL_GUARDED_BY(mutex_);
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::kubernetes
