#include "host/control/submitted_job.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>

#include <algorithm>

#include "host/platform/pod_messages.h"
#include "kubernetes/job/config_map.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/pod_state.h"
#include "kubernetes/json.h"
#include "master/runtime/status_file.h"

namespace tensorkeep::host {
namespace {

namespace k8s = kubernetes;

constexpr launcher::NodeId kMasterNode = {launcher::Role::kMaster, 0};
constexpr int kMostPodsExplained = 4;
constexpr absl::Duration kKubeletTimeout = absl::Seconds(30);

absl::Time TimeAt(const k8s::Json& object, k8s::JsonPath path) {
  absl::Time time = absl::UnixEpoch();
  absl::ParseTime(absl::RFC3339_full, k8s::TextAt(object, path), &time, nullptr);
  return time;
}

absl::Time CreationOf(const k8s::Json& object) {
  return TimeAt(object, {"metadata", "creationTimestamp"});
}

// Null while the Job may still start a master.
const k8s::Json& EndOfJob(const k8s::Json& job) {
  const k8s::Json& conditions = k8s::FieldAt(job, {"status", "conditions"});
  const k8s::Json& failed = k8s::ItemWith(conditions, "type", "Failed");
  return failed.is_null() ? k8s::ItemWith(conditions, "type", "Complete") : failed;
}

// The error in what Kubernetes has kept of a failed master's log.
std::string LastError(const k8s::Json& pod) {
  const std::string text = k8s::TextAt(
      k8s::ItemWith(k8s::FieldAt(pod, {"status", "containerStatuses"}), "name", k8s::kContainer),
      {"state", "terminated", "message"});
  constexpr std::string_view kLead = "error: ";
  const size_t at = ("\n" + text).rfind("\n" + std::string(kLead));
  if (at == std::string::npos) return "";
  const size_t start = at + kLead.size();
  const size_t end = text.find(absl::StrCat("\n", kResultMark), start);
  return std::string(absl::StripTrailingAsciiWhitespace(text.substr(start, end - start)));
}

}  // namespace

std::string SubmittedJob::Flags() const {
  return absl::StrCat("--name ", name_, " --namespace ", api_.name_space());
}

absl::StatusOr<SubmittedJobView> SubmittedJob::View() const {
  const absl::StatusOr<k8s::Json> job = api_.Get(k8s::Kind::kJob, name_);
  if (absl::IsNotFound(job.status())) {
    return absl::NotFoundError(absl::StrCat("there is no job ", name_, " in the namespace ",
                                            api_.name_space(), "; `kubectl get jobs -l ",
                                            k8s::kJobLabel, "` lists them"));
  }
  TK_RETURN_IF_ERROR(job.status());
  if (k8s::TextAt(*job, {"metadata", "labels", k8s::kJobLabel}) != name_) {
    return absl::InvalidArgumentError(
        absl::StrCat("the Job ", name_, " is not one of Tensorkeep's"));
  }
  SubmittedJobView view = {.uid = k8s::UidOf(*job)};
  TK_ASSIGN_OR_RETURN(
      const std::vector<k8s::Json> masters,
      api_.List(k8s::Kind::kPod, {"batch.kubernetes.io/controller-uid=" + view.uid}));
  // Read last, so that it has all that a master said before it exited.
  const absl::StatusOr<k8s::Json> config_map = api_.Get(k8s::Kind::kConfigMap, name_);
  if (!absl::IsNotFound(config_map.status())) TK_RETURN_IF_ERROR(config_map.status());
  view.has_config_map = config_map.ok() && k8s::OwnerUid(*config_map) == view.uid;
  const k8s::Json data = view.has_config_map ? k8s::FieldAt(*config_map, {"data"}) : k8s::Json();
  if (const std::string text = k8s::TextAt(data, {k8s::kStatusKey}); !text.empty()) {
    TK_ASSIGN_OR_RETURN(view.status, master::DecodeStatus(text, "the ConfigMap " + name_));
  } else {
    view.status.Set(master::ConditionType::kCreated, "JobCreated", "the master is starting",
                    CreationOf(*job));
  }
  view.result = k8s::TextAt(data, {k8s::kResultKey});
  view.stopping = !k8s::TextAt(data, {k8s::kStopKey}).empty();
  if (const std::optional<int> code =
          view.has_config_map ? k8s::ExitCodeOn(*config_map) : std::nullopt) {
    view.exit_code = static_cast<ExitCode>(*code);
  }
  CorrectForMaster(
      *job, masters.empty() ? k8s::Json() : *std::ranges::max_element(masters, {}, CreationOf),
      view);
  // A volume that cannot be mounted shows only in events, which a master may not read.
  int explained = 0;
  for (master::NodeStatus& node : view.status.nodes) {
    if (node.state == master::NodeState::kStarting && node.node != kMasterNode &&
        !node.pod.empty() && node.obstacle.empty() && ++explained <= kMostPodsExplained) {
      node.obstacle = LastWarning("name=" + node.pod);
    }
  }
  return view;
}

void SubmittedJob::CorrectForMaster(const k8s::Json& job, const k8s::Json& pod,
                                    SubmittedJobView& view) const {
  const k8s::PodState state = k8s::ReadPod(kMasterNode, pod);
  view.master = state.info;
  view.master_exit = state.exit;
  master::JobStatus& status = view.status;
  if (status.nodes.empty()) status.nodes.push_back({kMasterNode});
  const k8s::Json& end = EndOfJob(job);
  if (!end.is_null() && !view.exit_code) {
    const bool refused = state.exit && state.exit->code == static_cast<int>(ExitCode::kBadInput);
    view.exit_code = refused ? ExitCode::kBadInput : ExitCode::kFailed;
  }
  if (view.exit_code) {
    view.master.pending = false;
    if (status.final() || view.exit_code == ExitCode::kDone) return;
    std::string cause = LastError(pod);
    if (cause.empty() && state.exit && k8s::TextAt(end, {"reason"}) == "BackoffLimitExceeded") {
      cause =
          absl::StrCat(launcher::ToString(*state.exit),
                       ", and has died too often. The job's other pods run until `tensorkeep stop ",
                       Flags(), "`, or until its command resumes it");
    }
    if (cause.empty())
      cause = state.exit ? launcher::ToString(*state.exit) : k8s::TextAt(end, {"message"});
    const bool out_of_memory = state.exit && state.exit->out_of_memory;
    if (out_of_memory) cause += "; raise the master's memory with --limits";
    // A master that is stopped while it reads its data has no status to end yet.
    const bool stopped = view.stopping && !out_of_memory && LastError(pod).empty();
    const char* reason = stopped ? "Stopped" : "JobFailed";
    status.Set(stopped ? master::ConditionType::kSuspended : master::ConditionType::kFailed,
               out_of_memory ? "OutOfMemory" : reason, stopped ? "interrupted" : cause,
               std::max(TimeAt(end, {"lastTransitionTime"}), status.conditions.back().updated));
    return status.NoteMasterGone(status.conditions.back().updated);
  }

  master::NodeStatus& master = status.nodes.front();
  // A pod on a node that does not answer is never seen to end, and until then the Job waits.
  const bool stuck = !state.exit && k8s::IsBeingDeleted(pod) &&
                     TimeAt(pod, {"metadata", "deletionTimestamp"}) + kKubeletTimeout < absl::Now();
  const bool runs = !state.exit && !state.info.pending && !stuck;
  if (stuck) {
    view.master.obstacle = absl::StrCat(
        "its node does not end its last pod; if that node is down, run `kubectl delete pod ",
        state.info.pod, " --force --namespace ", api_.name_space(), "`");
  }
  if (!master.pod.empty() && (!runs || master.pod != state.info.pod) && !status.final()) {
    status.NoteMasterGone(status.events.empty() ? CreationOf(job) : status.events.back().time);
  }
  if (state.info.pending && view.master.obstacle.empty()) {
    // What kept a Job from its first master says nothing about the next.
    const absl::Time since =
        status.events.empty() ? absl::InfinitePast() : status.events.back().time;
    view.master.obstacle = pod.is_null() ? LastWarning("uid=" + view.uid, since)
                                         : LastWarning("name=" + state.info.pod);
  }
  master.pod = state.info.pod;
  master.state = runs ? master::NodeState::kRunning : master::NodeState::kStarting;
  master.obstacle =
      state.exit
          ? "its last pod " +
                launcher::ToString(*state.exit).substr(launcher::NodeName(kMasterNode).size() + 1)
          : view.master.obstacle;
}

std::string SubmittedJob::LastWarning(const std::string& object, absl::Time since) const {
  const auto events =
      api_.List(k8s::Kind::kEvent, {.fields = "type=Warning,involvedObject." + object});
  const k8s::Json* last = nullptr;
  for (const k8s::Json& event : events.ok() ? std::span(*events) : std::span<const k8s::Json>()) {
    // Not those that say that a pod has started but is not ready, nor the master's own.
    const std::string reason = k8s::TextAt(event, {"reason"});
    if (!reason.starts_with("Failed") ||
        k8s::TextAt(event, {"source", "component"}) == "tensorkeep")
      continue;
    if (last == nullptr || TimeAt(event, {"lastTimestamp"}) >= TimeAt(*last, {"lastTimestamp"}))
      last = &event;
  }
  if (last == nullptr || TimeAt(*last, {"lastTimestamp"}) < since) return "";
  return absl::StrCat(k8s::TextAt(*last, {"reason"}), ": ", k8s::TextAt(*last, {"message"}));
}

absl::Status SubmittedJob::Clear(const std::string& uid, absl::Time deadline) const {
  if (!uid.empty()) TK_RETURN_IF_ERROR(api_.Delete(k8s::Kind::kJob, name_, {.uid = uid}));
  // One from `--dry-run` has no owner.
  const absl::StatusOr<k8s::Json> secret = api_.Get(k8s::Kind::kSecret, name_);
  if (secret.ok() && k8s::TextAt(*secret, {"metadata", "labels", k8s::kJobLabel}) == name_) {
    TK_RETURN_IF_ERROR(api_.Delete(k8s::Kind::kSecret, name_, {}));
  }
  for (const k8s::Kind kind : {k8s::Kind::kPod, k8s::Kind::kService, k8s::Kind::kConfigMap}) {
    while (true) {
      TK_ASSIGN_OR_RETURN(const std::vector<k8s::Json> left, api_.List(kind, k8s::PartsOf(name_)));
      if (left.empty()) break;
      if (absl::Now() >= deadline) {
        return absl::DeadlineExceededError(
            absl::StrCat(k8s::NameOf(left.front()), " is still being deleted"));
      }
      absl::SleepFor(absl::Milliseconds(200));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::host
