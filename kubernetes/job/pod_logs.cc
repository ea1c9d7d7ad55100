#include "kubernetes/job/pod_logs.h"

#include <absl/time/time.h>

#include "base/time.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/pod_state.h"

namespace tensorkeep::kubernetes {

absl::Status FollowLog(Api& api, const std::string& pod, std::optional<int64_t> tail,
                       const std::function<absl::Status(std::string_view)>& on_line,
                       const std::stop_token& stop) {
  LogRequest request = {kContainer, tail, /*follow=*/true, /*timestamps=*/true};
  absl::Time newest = absl::InfinitePast();
  absl::Status taken;
  const auto take = [&](std::string_view line) {
    const size_t space = line.find(' ');
    absl::Time time;
    // What has no time is the kubelet's own complaint about a container that has gone.
    if (space == std::string_view::npos ||
        !absl::ParseTime(absl::RFC3339_full, std::string(line.substr(0, space)), &time, nullptr) ||
        (request.since && time <= *request.since)) {
      return absl::OkStatus();
    }
    newest = std::max(newest, time);
    return taken = on_line(line.substr(space + 1));
  };
  while (true) {
    absl::Status read = api.ReadLog(pod, request, take, stop);
    TK_RETURN_IF_ERROR(taken);
    if (absl::IsNotFound(read)) return absl::OkStatus();
    if (absl::IsPermissionDenied(read) || absl::IsCancelled(read)) return read;
    const absl::StatusOr<Json> object = api.Get(Kind::kPod, pod);
    if (absl::IsNotFound(object.status())) return absl::OkStatus();
    // Once it has ended, one more read has whatever the last one missed.
    if (!request.follow) return absl::OkStatus();
    request.follow = !object.ok() || !ReadPod({}, *object).exit;
    if (newest != absl::InfinitePast()) {
      request.since = newest;
      request.tail_lines.reset();
    }
    if (request.follow && !base::PauseFor(absl::Milliseconds(500), stop))
      return absl::CancelledError();
  }
}

}  // namespace tensorkeep::kubernetes
