#include "kubernetes/api/api.h"

#include <utility>

#include "base/json.h"
#include "base/text.h"
#include "kubernetes/api/kubeconfig.h"
#include "kubernetes/api/rest_client.h"
#include "kubernetes/api/watch.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes {
namespace internal {
namespace {

const char* PluralOf(Kind kind) {
  switch (kind) {
    case Kind::kPod:
      return "pods";
    case Kind::kService:
      return "services";
    case Kind::kConfigMap:
      return "configmaps";
    case Kind::kSecret:
      return "secrets";
    case Kind::kClaim:
      return "persistentvolumeclaims";
    case Kind::kEvent:
      return "events";
    case Kind::kJob:
      return "jobs";
  }
  return "unknown";
}

// Escaping is not enough for these: they would name something else, such as a whole collection.
absl::Status CheckPathSegment(const std::string& name, const char* what) {
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of("/%") != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(name), " cannot be the name of a Kubernetes ", what));
  }
  return absl::OkStatus();
}

// Stops when either of two tokens does.
class EitherStop {
 public:
  EitherStop(const std::stop_token& first, const std::stop_token& second)
      : first_(first, Relay{&source_}), second_(second, Relay{&source_}) {}

  std::stop_token token() const { return source_.get_token(); }

 private:
  struct Relay {
    void operator()() const { source->request_stop(); }
    std::stop_source* source;
  };

  std::stop_source source_;
  std::stop_callback<Relay> first_;
  std::stop_callback<Relay> second_;
};

class RestApi final : public Api {
 public:
  RestApi(const Access& access, const ApiLimits& limits, std::stop_token stop)
      : name_space_(access.name_space), stop_(std::move(stop)), client_(access, limits) {}

  const std::string& name_space() const override { return name_space_; }

  absl::StatusOr<Json> Get(Kind kind, const std::string& name) override {
    TK_ASSIGN_OR_RETURN(const std::string path, PathOf(kind, name));
    return client_.Call({.target = path}, stop_);
  }

  absl::StatusOr<std::vector<Json>> List(Kind kind, const Selector& selector) override {
    TK_ASSIGN_OR_RETURN(Listing listing,
                        client_.List(Selection(kind, selector), Retries::kBounded, stop_));
    return std::move(listing.items);
  }

  absl::StatusOr<Json> Create(Kind kind, const Json& object) override {
    // As with kubectl, a misspelt field is refused rather than dropped.
    return client_.Call({.method = "POST",
                         .target = PathOf(kind) + "?fieldValidation=Strict",
                         .content_type = "application/json",
                         .body = base::DumpJson(object)},
                        stop_);
  }

  absl::StatusOr<Json> Patch(Kind kind, const std::string& name, const Json& patch) override {
    TK_ASSIGN_OR_RETURN(const std::string path, PathOf(kind, name));
    return client_.Call({.method = "PATCH",
                         .target = path,
                         .content_type = "application/merge-patch+json",
                         .body = base::DumpJson(patch)},
                        stop_);
  }

  absl::Status Delete(Kind kind, const std::string& name, const Deletion& how) override {
    TK_ASSIGN_OR_RETURN(const std::string path, PathOf(kind, name));
    Json options = {
        {"apiVersion", "v1"}, {"kind", "DeleteOptions"}, {"propagationPolicy", "Background"}};
    if (how.grace_seconds) options["gracePeriodSeconds"] = *how.grace_seconds;
    if (!how.uid.empty()) options["preconditions"]["uid"] = how.uid;
    const HttpRequest request = {.method = "DELETE",
                                 .target = path,
                                 .content_type = "application/json",
                                 .body = base::DumpJson(options)};
    const absl::Status status = client_.Call(request, stop_).status();
    const bool is_another = absl::IsAborted(status) && !how.uid.empty();
    return absl::IsNotFound(status) || is_another ? absl::OkStatus() : status;
  }

  absl::Status ReadLog(const std::string& pod, const LogRequest& request,
                       const std::function<absl::Status(std::string_view)>& on_line,
                       const std::stop_token& stop) override {
    TK_ASSIGN_OR_RETURN(std::string target, PathOf(Kind::kPod, pod));
    absl::StrAppend(&target, "/log?follow=", request.follow ? "true" : "false");
    if (request.timestamps) target += "&timestamps=true";
    if (!request.container.empty()) target += "&container=" + EscapeForUrl(request.container);
    if (request.tail_lines) absl::StrAppend(&target, "&tailLines=", *request.tail_lines);
    if (request.since) {
      target += "&sinceTime=" + EscapeForUrl(absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", *request.since,
                                                              absl::UTCTimeZone()));
    }
    const ApiLimits& limits = client_.limits();
    const EitherStop either(stop_, stop);
    return client_.ReadLines({.target = target,
                              .silence = request.follow ? absl::InfiniteDuration() : limits.attempt,
                              .longest_line = limits.log_line_bytes,
                              .on_line = on_line},
                             either.token());
  }

  absl::Status Watch(Kind kind, const Selector& selector, const Watcher& watcher,
                     const std::stop_token& stop) override {
    const EitherStop either(stop_, stop);
    return WatchCollection(client_, Selection(kind, selector), watcher, either.token());
  }

 private:
  std::string PathOf(Kind kind) const {
    return absl::StrCat(kind == Kind::kJob ? "/apis/batch/v1" : "/api/v1", "/namespaces/",
                        EscapeForUrl(name_space_), "/", PluralOf(kind));
  }

  absl::StatusOr<std::string> PathOf(Kind kind, const std::string& name) const {
    TK_RETURN_IF_ERROR(CheckPathSegment(name, "object"));
    return absl::StrCat(PathOf(kind), "/", EscapeForUrl(name));
  }

  std::string Selection(Kind kind, const Selector& selector) const {
    std::string target = PathOf(kind) + "?";
    if (!selector.labels.empty()) target += "labelSelector=" + EscapeForUrl(selector.labels) + "&";
    if (!selector.fields.empty()) target += "fieldSelector=" + EscapeForUrl(selector.fields) + "&";
    return target;
  }

  const std::string name_space_;
  const std::stop_token stop_;
  RestClient client_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Api>> MakeRestApi(const Access& access, const ApiLimits& limits,
                                                 std::stop_token stop) {
  TK_RETURN_IF_ERROR(CheckPathSegment(access.name_space, "namespace"));
  return std::make_unique<RestApi>(access, limits, std::move(stop));
}

}  // namespace internal

absl::StatusOr<std::unique_ptr<Api>> Api::Connect(const ClusterChoice& choice,
                                                  std::stop_token stop) {
  TK_ASSIGN_OR_RETURN(const internal::Access found,
                      internal::FindAccess(choice, internal::Surroundings::OfThisProcess()));
  return internal::MakeRestApi(found, {}, std::move(stop));
}

absl::StatusOr<std::unique_ptr<Api>> Api::ConnectInCluster(std::stop_token stop) {
  TK_ASSIGN_OR_RETURN(const internal::Access found,
                      internal::InClusterAccess(internal::Surroundings::OfThisProcess()));
  return internal::MakeRestApi(found, {}, std::move(stop));
}

}  // namespace tensorkeep::kubernetes
