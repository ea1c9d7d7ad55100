#include "kubernetes/api/rest_client.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <utility>

#include "base/system.h"
#include "base/text.h"
#include "base/time.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes::internal {
namespace {

absl::StatusCode CodeOfRefusal(int http_code, const std::string& reason,
                               const std::string& message) {
  switch (http_code) {
    case 400:
    case 413:
    case 415:
    case 422:
      return absl::StatusCode::kInvalidArgument;
    case 401:
      return absl::StatusCode::kUnauthenticated;
    case 403:
      // A quota that is new, and has not been counted yet.
      if (absl::StrContains(message, "status unknown for quota")) {
        return absl::StatusCode::kUnavailable;
      }
      return absl::StrContains(message, "exceeded quota") ? absl::StatusCode::kResourceExhausted
                                                          : absl::StatusCode::kPermissionDenied;
    case 404:  // One from a proxy does not say that the object is gone.
      return reason.empty() ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kNotFound;
    case 408:
    case 429:
      return absl::StatusCode::kUnavailable;
    case 409:
      return reason == "AlreadyExists" ? absl::StatusCode::kAlreadyExists
                                       : absl::StatusCode::kAborted;
    case 410:
      return absl::StatusCode::kOutOfRange;
    default:
      if (absl::StrContains(message, "Too large resource version")) {  // After etcd's restore.
        return absl::StatusCode::kOutOfRange;
      }
      return http_code >= 500 ? absl::StatusCode::kUnavailable
                              : absl::StatusCode::kFailedPrecondition;
  }
}

absl::Status ErrorOfRefusal(HttpAnswer answer, const Identity& identity, const std::string& url) {
  constexpr size_t kShortestSecret = 8;
  if (identity.token.size() >= kShortestSecret) {  // A proxy's error page may repeat the headers.
    absl::StrReplaceAll({{identity.token, "[token]"}}, &answer.refusal);
  }
  const Json body = ParseObject(answer.refusal).value_or(Json());
  const bool is_status = TextAt(body, {"kind"}) == "Status";
  std::string message = is_status ? OneLine(TextAt(body, {"message"})) : "";
  const absl::StatusCode code =
      CodeOfRefusal(answer.code, is_status ? TextAt(body, {"reason"}) : "", message);

  if (code == absl::StatusCode::kUnauthenticated) {
    message = absl::StrCat("the Kubernetes API server at ", url, " refused the credentials (",
                           message.empty() ? "HTTP 401" : message, "); renew them");
  } else if (answer.code / 100 == 3) {
    message = absl::StrCat(url, " answered with a redirect (HTTP ", answer.code,
                           "), which is not followed; check the kubeconfig's server");
  } else if (message.empty()) {
    message = absl::StrCat(url, " answered HTTP ", answer.code, " ", base::Quote(answer.refusal));
  }
  return {code, message};
}

// A new object has no version to conflict with. It is the namespace's quota that another request
// has changed meanwhile, and nothing was stored (kubernetes/kubernetes#67761).
bool IsQuotaConflict(const HttpRequest& request, const absl::Status& status) {
  return absl::IsAborted(status) && request.method == "POST";
}

absl::Status StrangeAnswer(const Endpoint& endpoint, const std::string& what) {
  return absl::InternalError(absl::StrCat("the answer of ", endpoint.Url(), " ", what));
}

// Cuts a body into lines of a bounded length.
class BoundedLines {
 public:
  explicit BoundedLines(const LineRequest& request) : request_(request) {}

  bool gave_any() const { return gave_any_; }

  void Restart() { line_.clear(); }

  absl::Status Add(std::string_view data, const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const size_t end = data.find('\n');
      // One byte more than the bound shows that the line was longer.
      line_ += data.substr(0, std::min(end, request_.longest_line + 1 - line_.size()));
      if (end == std::string_view::npos) return absl::OkStatus();
      data.remove_prefix(end + 1);
      TK_RETURN_IF_ERROR(Give());
    }
    return absl::CancelledError("the call to the Kubernetes API server was cancelled");
  }

  absl::Status Finish() { return line_.empty() ? absl::OkStatus() : Give(); }

 private:
  absl::Status Give() {
    gave_any_ = true;
    std::string line = std::exchange(line_, {});
    if (line.size() > request_.longest_line) line.replace(request_.longest_line, 1, "...");
    if (line.ends_with('\r')) line.pop_back();
    return request_.on_line(line);
  }

  const LineRequest& request_;
  std::string line_;
  bool gave_any_ = false;
};

}  // namespace

absl::Duration RetryPauses::Next() {
  const absl::Duration pause = std::exchange(next_, std::min(2 * next_, longest_));
  return pause * (0.5 + static_cast<double>(base::RandomId() % 1000) / 2000);
}

struct RestClient::Plan {
  Retries retries;
  std::optional<absl::Duration>
      silence;  // For a streaming call, which has no other limit once it runs.
  HttpReceiver receiver;
  std::function<bool()> can_repeat = [] { return true; };

  // Of the last attempt.
  absl::Time asked_at;
  absl::Duration retry_after;
};

struct RestClient::Document {
  Json object;
  size_t bytes = 0;
  absl::Time asked_at;
};

RestClient::RestClient(const Access& access, const ApiLimits& limits)
    : limits_(limits), identities_(access.user, limits.plugin), http_(access.endpoint) {}

absl::Status RestClient::Attempt(const HttpRequest& request, const Identity& identity,
                                 absl::Time give_up, Plan& plan, const std::stop_token& stop) {
  plan.asked_at = absl::Now();
  plan.retry_after = absl::ZeroDuration();
  // The last attempt is shortened, but still has a chance.
  const absl::Time answer_by =
      std::clamp(give_up, plan.asked_at + limits_.attempt / 6, plan.asked_at + limits_.attempt);
  const HttpLimits limits = {.answer_by = answer_by,
                             .end_by = plan.silence ? absl::InfiniteFuture() : answer_by,
                             .silence = plan.silence.value_or(absl::InfiniteDuration())};
  absl::Status from_receiver;
  const HttpReceiver receiver = {
      .on_start =
          [&] {
            reached_ = true;
            plan.receiver.on_start();
          },
      .on_data =
          [&](std::string_view data) { return from_receiver = plan.receiver.on_data(data); }};

  absl::StatusOr<HttpAnswer> answer = http_.Exchange(request, identity, limits, receiver, stop);
  if (!from_receiver.ok()) return from_receiver;
  if (absl::IsCancelled(answer.status())) return answer.status();
  const std::string url = http_.endpoint().Url();
  if (!answer.ok()) {
    return {reached_ ? absl::StatusCode::kUnavailable : answer.status().code(),
            absl::StrCat("cannot reach the Kubernetes API server at ", url, ": ",
                         answer.status().message())};
  }
  if (answer->accepted()) return absl::OkStatus();
  reached_ = true;
  plan.retry_after = std::min(answer->retry_after, limits_.call_timeout);
  return ErrorOfRefusal(*std::move(answer), identity, url);
}

absl::Status RestClient::Send(const HttpRequest& request, Plan& plan, const std::stop_token& stop) {
  RetryPauses pauses(limits_);
  const absl::Duration timeout =
      plan.retries == Retries::kEndless ? absl::InfiniteDuration() : limits_.call_timeout;
  std::optional<absl::Time> give_up;        // Set after the plugin has run: a user may be slow.
  std::optional<absl::Time> refused_since;  // While every answer is 401.
  while (!stop.stop_requested()) {
    TK_ASSIGN_OR_RETURN(const Identity identity, identities_.Current(stop));
    if (!give_up) give_up = absl::Now() + timeout;
    absl::Status status = Attempt(request, identity, *give_up, plan, stop);
    if (status.ok() || !plan.can_repeat()) return status;

    const absl::Duration pause = std::max(pauses.Next(), plan.retry_after);
    const absl::Time now = absl::Now();
    if (absl::IsUnauthenticated(status)) {
      identities_.NoteRefusal(identity);
      // A plugin gets one more run, and a file gets time to change.
      const bool first = !refused_since;
      if (first) refused_since = now;
      const bool hopeful = identities_.has_files() ? now - *refused_since < limits_.rotation
                                                   : identities_.has_plugin() && first;
      if (!hopeful) return status;
    } else if (absl::IsUnavailable(status) || IsQuotaConflict(request, status)) {
      refused_since.reset();
      if (now + pause > *give_up) return status;
    } else {
      return status;
    }
    base::PauseFor(pause, stop);
  }
  return absl::CancelledError("the call to the Kubernetes API server was cancelled");
}

absl::StatusOr<RestClient::Document> RestClient::Fetch(const HttpRequest& request, Retries retries,
                                                       const std::stop_token& stop) {
  std::string body;
  Plan plan = {.retries = retries};
  plan.receiver.on_start = [&body] { body.clear(); };
  plan.receiver.on_data = [&](std::string_view data) {
    if (body.append(data).size() <= limits_.answer_bytes) return absl::OkStatus();
    return StrangeAnswer(http_.endpoint(),
                         absl::StrCat("is longer than ", limits_.answer_bytes, " bytes"));
  };
  TK_RETURN_IF_ERROR(Send(request, plan, stop));
  std::optional<Json> object = ParseObject(body);
  if (!object) {
    return StrangeAnswer(http_.endpoint(),
                         "is no Kubernetes object; check the kubeconfig's server");
  }
  return Document{.object = *std::move(object), .bytes = body.size(), .asked_at = plan.asked_at};
}

absl::StatusOr<Json> RestClient::Call(const HttpRequest& request, const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(Document document, Fetch(request, Retries::kBounded, stop));
  return std::move(document.object);
}

absl::StatusOr<Listing> RestClient::ListOnce(const std::string& collection, Retries retries,
                                             const std::stop_token& stop) {
  constexpr int kMostPages = 2000;
  Listing listing;
  std::string next;
  size_t bytes = 0;
  for (int pages = 0; pages < kMostPages && bytes <= limits_.list_bytes; ++pages) {
    const std::string target =
        absl::StrCat(collection, "limit=250", next.empty() ? "" : "&continue=", EscapeForUrl(next));
    TK_ASSIGN_OR_RETURN(Document page, Fetch({.target = target}, retries, stop));
    const auto items = page.object.find("items");
    if (items == page.object.end() || !(items->is_array() || items->is_null())) {
      return StrangeAnswer(http_.endpoint(), "is no list");
    }
    for (Json& item : *items) {
      if (TextAt(item, {"metadata", "name"}).empty()) {
        return StrangeAnswer(http_.endpoint(), "lists an object without a name");
      }
      listing.items.push_back(std::move(item));
    }
    const Json& metadata = FieldAt(page.object, {"metadata"});
    if (pages == 0) {
      listing.asked_at = page.asked_at;
      listing.resource_version = TextAt(metadata, {"resourceVersion"});
    }
    next = TextAt(metadata, {"continue"});
    if (next.empty()) return listing;
    bytes += page.bytes;
  }
  return StrangeAnswer(http_.endpoint(), "is a list too long to hold");
}

absl::StatusOr<Listing> RestClient::List(const std::string& collection, Retries retries,
                                         const std::stop_token& stop) {
  for (int tries = 0; tries < 3; ++tries) {  // The pages' snapshot can expire between two of them.
    absl::StatusOr<Listing> listing = ListOnce(collection, retries, stop);
    if (!absl::IsOutOfRange(listing.status())) return listing;
  }
  return absl::UnavailableError("a list from the Kubernetes API server keeps expiring; try again");
}

absl::Status RestClient::ReadLines(const LineRequest& request, const std::stop_token& stop) {
  BoundedLines lines(request);
  Plan plan = {.retries = request.retries, .silence = request.silence};
  plan.receiver.on_start = [&] {
    lines.Restart();
    if (request.on_accept) request.on_accept();
  };
  plan.receiver.on_data = [&](std::string_view data) { return lines.Add(data, stop); };
  plan.can_repeat = [&lines] { return !lines.gave_any(); };
  TK_RETURN_IF_ERROR(Send({.target = request.target}, plan, stop));
  return lines.Finish();
}

}  // namespace tensorkeep::kubernetes::internal
