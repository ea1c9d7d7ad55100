#include "kubernetes/job/config_map.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "base/system.h"
#include "base/time.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/objects.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes {
namespace {

constexpr std::string_view kRequestPrefix = "request.";
constexpr const char* kAnswerPrefix = "answer.";
constexpr absl::Duration kConfigMapPoll = absl::Seconds(1);
// Each write goes to the cluster's store, which all its users share.
constexpr absl::Duration kLeastConfigMapPause = absl::Milliseconds(200);
constexpr absl::Duration kUnhurriedDelay = absl::Seconds(2);
constexpr absl::Duration kFlushTimeout = absl::Seconds(30);
constexpr size_t kMostEventsQueued = 100;
constexpr size_t kEventsAtATime = 5;
constexpr size_t kLongestEventMessage = 1000;

absl::Status DecodeAnswer(const std::string& text) {
  const Json answer = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const int64_t code =
      NumberAt(answer, {"code"}).value_or(static_cast<int>(absl::StatusCode::kUnknown));
  return {static_cast<absl::StatusCode>(code), TextAt(answer, {"message"})};
}

}  // namespace

std::optional<int> ExitCodeOn(const Json& config_map) {
  int code = 0;
  return absl::SimpleAtoi(TextAt(config_map, {"data", kExitCodeKey}), &code) ? std::optional(code)
                                                                             : std::nullopt;
}

absl::Status AskMaster(Api& api, const std::string& job, const std::string& request,
                       absl::Time deadline) {
  const std::string id = absl::StrFormat("%016x", base::RandomId());
  const std::string question = std::string(kRequestPrefix) + id;
  const std::string answer = kAnswerPrefix + id;
  TK_ASSIGN_OR_RETURN(Json config_map,
                      api.Patch(Kind::kConfigMap, job, {{"data", {{question, request}}}}));
  const auto answered = [&] { return TextAt(config_map, {"data", answer.c_str()}); };
  while (answered().empty() && !ExitCodeOn(config_map) && absl::Now() < deadline) {
    absl::SleepFor(kLeastConfigMapPause);
    TK_ASSIGN_OR_RETURN(config_map, api.Get(Kind::kConfigMap, job));
  }
  // What is left over is a few bytes, until the job is deleted.
  api.Patch(Kind::kConfigMap, job, {{"data", {{question, nullptr}, {answer, nullptr}}}})
      .IgnoreError();
  if (!answered().empty()) return DecodeAnswer(answered());
  return absl::UnavailableError(
      absl::StrCat("the master does not answer; see `tensorkeep status --name ", job, "`"));
}

absl::StatusOr<std::unique_ptr<JobConfigMap>> JobConfigMap::Open(Api& api, const PodPlan& plan,
                                                                 Handlers handlers) {
  TK_RETURN_IF_ERROR(EnsureExists(api, Kind::kConfigMap, plan.ConfigMap()));
  // A patch, so that a missing right to it shows now.
  TK_ASSIGN_OR_RETURN(Json config_map, api.Patch(Kind::kConfigMap, plan.job(), Json::object()));
  return std::unique_ptr<JobConfigMap>(
      new JobConfigMap(api, plan, std::move(handlers), std::move(config_map)));
}

JobConfigMap::JobConfigMap(Api& api, const PodPlan& plan, Handlers handlers, Json inherited)
    : api_(api),
      job_(plan.job()),
      job_uid_(plan.job_uid()),
      handlers_(std::move(handlers)),
      inherited_(std::move(inherited)) {
  Read(inherited_);
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

void JobConfigMap::Set(const std::string& key, const std::string& value, bool urgent) {
  const base::MutexLock lock(mutex_);
  unsent_[key] = value;
  send_by_ = std::min(send_by_, absl::Now() + (urgent ? absl::ZeroDuration() : kUnhurriedDelay));
  changed_.NotifyAll();
}

void JobConfigMap::Announce(bool warning, const std::string& reason, const std::string& message) {
  const base::MutexLock lock(mutex_);
  // Half of the room is kept for the conditions.
  if (events_.size() >= kMostEventsQueued / (warning ? 2 : 1)) return;
  // Their names sort as they happened, which their times, in whole seconds, cannot.
  last_event_ = std::max(absl::Now(), last_event_ + absl::Nanoseconds(1));
  const std::string time = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", last_event_, absl::UTCTimeZone());
  events_.push_back(
      {{"apiVersion", "v1"},
       {"kind", "Event"},
       {"metadata", {{"name", absl::StrFormat("%s.%x", job_, absl::ToUnixNanos(last_event_))}}},
       {"involvedObject",
        {{"apiVersion", "batch/v1"},
         {"kind", "Job"},
         {"name", job_},
         {"namespace", api_.name_space()},
         {"uid", job_uid_}}},
       {"type", warning ? "Warning" : "Normal"},
       {"reason", reason},
       {"message", message.substr(0, kLongestEventMessage)},
       {"source", {{"component", "tensorkeep"}}},
       {"firstTimestamp", time},
       {"lastTimestamp", time},
       {"count", 1}});
  changed_.NotifyAll();
}

void JobConfigMap::Serve(const std::function<absl::Status(const std::string&)>& handle) {
  std::map<std::string, std::string> requests;
  {
    const base::MutexLock lock(mutex_);
    requests.swap(requests_);
    for (const auto& [id, request] : requests) served_.insert(id);
  }
  for (const auto& [id, request] : requests) {
    const absl::Status handled = handle(request);
    const Json answer = {{"code", handled.raw_code()}, {"message", std::string(handled.message())}};
    Set(kAnswerPrefix + id, base::DumpJson(answer));
  }
}

void JobConfigMap::Flush() {
  const base::MutexLock lock(mutex_);
  if (!unsent_.empty()) send_by_ = absl::InfinitePast();
  changed_.NotifyAll();
  changed_.Wait(mutex_, absl::Now() + kFlushTimeout, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return unsent_.empty() && events_.empty();
  });
}

void JobConfigMap::Run(const std::stop_token& stop) {
  for (bool failing = false; !stop.stop_requested();) {
    absl::Status status = SendEvents();
    status.Update(Exchange());
    if (!std::exchange(failing, !status.ok()) && failing && !absl::IsCancelled(status)) {
      handlers_.on_error(status);
    }
    base::PauseFor(kLeastConfigMapPause, stop);
    const base::MutexLock lock(mutex_);
    const auto is_due = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return !failing && (send_by_ <= absl::Now() || !events_.empty());
    };
    changed_.Wait(mutex_, absl::Now() + kConfigMapPoll - kLeastConfigMapPause, is_due, stop);
  }
}

absl::Status JobConfigMap::Exchange() {
  Json sending = Json::object();
  if (const base::MutexLock lock(mutex_); send_by_ <= absl::Now()) sending = unsent_;
  const absl::StatusOr<Json> config_map =
      sending.empty() ? api_.Get(Kind::kConfigMap, job_)
                      : api_.Patch(Kind::kConfigMap, job_, {{"data", sending}});
  if (config_map.ok()) Read(*config_map);
  const base::MutexLock lock(mutex_);
  // What is refused, as a result of over 1 MiB is, would be refused again.
  if (config_map.ok() || absl::IsInvalidArgument(config_map.status())) {
    for (const auto& [key, value] : sending.items()) {
      if (unsent_[key] == value) unsent_.erase(key);
    }
    if (unsent_.empty()) send_by_ = absl::InfiniteFuture();
    changed_.NotifyAll();
  }
  return config_map.status();
}

absl::Status JobConfigMap::SendEvents() {
  for (size_t sent = 0; sent < kEventsAtATime; ++sent) {
    Json event;
    if (const base::MutexLock lock(mutex_); !events_.empty()) event = events_.front();
    if (event.is_null()) break;
    absl::Status created = api_.Create(Kind::kEvent, event).status();
    const base::MutexLock lock(mutex_);
    events_.pop_front();  // Whatever became of it: the status has it too.
    changed_.NotifyAll();
    if (!created.ok() && !absl::IsAlreadyExists(created)) return created;
  }
  return absl::OkStatus();
}

void JobConfigMap::Read(const Json& config_map) {
  const Json& data = FieldAt(config_map, {"data"});
  if (!TextAt(data, {kStopKey}).empty()) handlers_.on_stop();
  const base::MutexLock lock(mutex_);
  requests_.clear();
  std::set<std::string> still_served;
  for (const auto& [key, value] : data.items()) {
    if (!key.starts_with(kRequestPrefix) || !value.is_string()) continue;
    const std::string id = key.substr(kRequestPrefix.size());
    if (served_.contains(id) || data.contains(kAnswerPrefix + id)) {
      still_served.insert(id);
    } else {
      requests_[id] = value;
    }
  }
  served_ = std::move(still_served);
}

}  // namespace tensorkeep::kubernetes
