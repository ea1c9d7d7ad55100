#include "kubernetes/api/watch.h"

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/time.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes::internal {
namespace {

std::string MetadataText(const Json& object, const char* key) {
  return TextAt(object, {"metadata", key});
}

// False if either is not a number, as the API allows.
bool IsEarlierVersion(const std::string& version, const std::string& other) {
  uint64_t first = 0;
  uint64_t second = 0;
  return absl::SimpleAtoi(version, &first) && absl::SimpleAtoi(other, &second) && first < second;
}

// What a watcher has been told, so that it hears each thing once.
class WatchedObjects {
 public:
  explicit WatchedObjects(const Api::Watcher& watcher) : watcher_(watcher) {}

  // Where a watch resumes.
  const std::string& version() const { return version_; }

  void Replace(Listing listing) {
    std::set<std::string> listed;
    for (const Json& item : listing.items) listed.insert(MetadataText(item, "name"));
    for (auto known = by_name_.begin(); known != by_name_.end();) {
      if (listed.contains(known->first)) {
        ++known;
      } else {
        watcher_.on_gone(by_name_.extract(known++).mapped());
      }
    }
    for (Json& item : listing.items) Change(std::move(item));
    version_ = listing.resource_version;
    if (watcher_.on_listed) watcher_.on_listed(listing.asked_at);
  }

  // OUT_OF_RANGE if something may have been missed, which only a new list can repair.
  absl::Status Apply(std::string_view line) {
    if (line.empty()) return absl::OkStatus();
    Json event = ParseObject(line).value_or(Json::object());
    const std::string type = TextAt(event, {"type"});
    Json& object = event["object"];
    if (type == "ERROR" && FieldAt(object, {"code"}) == 429) {
      return absl::UnavailableError("the watch was throttled");
    }
    const std::string version = MetadataText(object, "resourceVersion");
    const bool changed = type == "ADDED" || type == "MODIFIED";
    const bool of_object = (changed || type == "DELETED") && !MetadataText(object, "name").empty();
    if (version.empty() || !(of_object || type == "BOOKMARK")) {
      return absl::OutOfRangeError("the watch has expired, or cannot be read");
    }

    const bool repeated = IsEarlierVersion(version, version_);
    if (!repeated) version_ = version;
    if (type == "DELETED") Remove(object);
    if (changed && !repeated) Change(std::move(object));
    return absl::OkStatus();
  }

 private:
  void Change(Json object) {
    const auto [entry, is_new] = by_name_.try_emplace(MetadataText(object, "name"));
    Json& known = entry->second;
    if (!is_new) {
      if (MetadataText(known, "uid") != MetadataText(object, "uid")) {
        watcher_.on_gone(known);
      } else if (MetadataText(known, "resourceVersion") ==
                 MetadataText(object, "resourceVersion")) {
        return;
      }
    }
    known = std::move(object);
    watcher_.on_change(known);
  }

  void Remove(const Json& object) {
    const auto known = by_name_.find(MetadataText(object, "name"));
    if (known == by_name_.end()) return;
    if (MetadataText(known->second, "uid") != MetadataText(object, "uid")) return;
    by_name_.erase(known);
    watcher_.on_gone(object);
  }

  const Api::Watcher& watcher_;
  std::map<std::string, Json> by_name_;
  std::string version_;
};

class WatchLoop {
 public:
  WatchLoop(RestClient& client, const std::string& collection, const Api::Watcher& watcher)
      : client_(client), collection_(collection), objects_(watcher), pauses_(client.limits()) {}

  absl::Status Run(const std::stop_token& stop) {
    while (true) {
      absl::Status status = must_list_ ? List(stop) : absl::OkStatus();
      if (status.ok()) status = Follow(stop);
      const absl::Duration pause = pauses_.Next();
      if (absl::IsOutOfRange(status)) {
        must_list_ = true;
      } else if (!status.ok() && !absl::IsUnavailable(status) && !IsWorthRetrying(status, pause)) {
        return status;
      }
      if (!base::PauseFor(pause, stop)) return absl::CancelledError("the watch was stopped");
    }
  }

 private:
  // A server that is starting refuses what it allowed before, until it has read its own rules.
  bool IsWorthRetrying(const absl::Status& status, absl::Duration pause) {
    if (!has_worked_ || absl::IsCancelled(status)) return false;
    refused_for_ += pause;  // Not by the clock, which would count an outage between two refusals.
    return refused_for_ < client_.limits().call_timeout;
  }

  absl::Status List(const std::stop_token& stop) {
    TK_ASSIGN_OR_RETURN(Listing listing, client_.List(collection_, Retries::kEndless, stop));
    if (listing.resource_version.empty()) {
      return absl::InternalError("the Kubernetes API server gave a list with no resourceVersion");
    }
    objects_.Replace(std::move(listing));
    must_list_ = false;
    return absl::OkStatus();
  }

  absl::Status Follow(const std::stop_token& stop) {
    const ApiLimits& limits = client_.limits();
    const std::string from = objects_.version();
    const absl::Time start = absl::Now();
    const int64_t seconds = std::max<int64_t>(absl::ToInt64Seconds(limits.watch), 1);
    const LineRequest request = {
        .target = absl::StrCat(collection_, "watch=true&allowWatchBookmarks=true&timeoutSeconds=",
                               seconds, "&resourceVersion=", EscapeForUrl(from)),
        .retries = Retries::kEndless,
        .silence = limits.watch + limits.watch_slack,
        .longest_line = limits.answer_bytes,
        .on_accept =
            [this] {
              has_worked_ = true;
              refused_for_ = absl::ZeroDuration();
            },
        .on_line = [this](std::string_view line) { return objects_.Apply(line); }};
    absl::Status status = client_.ReadLines(request, stop);
    // Pauses grow only while watches end early and bring nothing.
    if (objects_.version() != from || absl::Now() - start > limits.watch / 2) {
      pauses_ = RetryPauses(limits);
    }
    return status;
  }

  RestClient& client_;
  const std::string& collection_;
  WatchedObjects objects_;
  RetryPauses pauses_;
  bool must_list_ = true;
  bool has_worked_ = false;
  absl::Duration refused_for_;
};

}  // namespace

absl::Status WatchCollection(RestClient& client, const std::string& collection,
                             const Api::Watcher& watcher, const std::stop_token& stop) {
  return WatchLoop(client, collection, watcher).Run(stop);
}

}  // namespace tensorkeep::kubernetes::internal
