#include "kubernetes/job/pod_state.h"

#include <absl/strings/str_cat.h>

#include <csignal>
#include <string>

#include "kubernetes/job/names.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes {
namespace {

constexpr int kKilledCode = 128 + SIGKILL;
constexpr int kCannotRunCode = 127;
constexpr size_t kLongestExplanation = 600;

// "Reason: message".
std::string ReasonAndMessage(const Json& object) {
  const std::string message = TextAt(object, {"message"}).substr(0, kLongestExplanation);
  return absl::StrCat(TextAt(object, {"reason"}), message.empty() ? "" : ": ", message);
}

const Json& PodCondition(const Json& pod, const char* type) {
  return ItemWith(FieldAt(pod, {"status", "conditions"}), "type", type);
}

// Empty unless something other than the node's own program has ended the pod.
std::string Disruption(const Json& pod, const Json& terminated, PodFate fate) {
  const Json& target = PodCondition(pod, "DisruptionTarget");
  if (TextAt(target, {"status"}) == "True") {
    const std::string reason = TextAt(target, {"reason"});
    const char* what = reason == "PreemptionByScheduler" ? "was preempted"
                       : reason == "DeletionByPodGC"     ? "was lost with its node"
                                                         : "was evicted";
    return absl::StrCat(what, " (", ReasonAndMessage(target), ")");
  }
  if (fate.asked_to_end) return "";
  if (fate.gone || IsBeingDeleted(pod)) return "was deleted";
  if (!TextAt(pod, {"status", "reason"}).empty()) {
    return absl::StrCat("was ended by its node (", ReasonAndMessage(FieldAt(pod, {"status"})), ")");
  }
  return TextAt(terminated, {"reason"}) == "ContainerStatusUnknown" ? "was lost by its node" : "";
}

launcher::NodeExit ExitOfPod(launcher::NodeId node, const Json& pod, const Json& terminated,
                             PodFate fate) {
  launcher::NodeExit exit = {
      .node = node,
      .code = static_cast<int>(NumberAt(terminated, {"exitCode"}).value_or(kKilledCode))};
  if (exit.code == kKilledCode) exit = {.node = node, .signal = SIGKILL};
  const std::string reason = TextAt(terminated, {"reason"});
  const std::string limit =
      TextAt(ItemWith(FieldAt(pod, {"spec", "containers"}), "name", kContainer),
             {"resources", "limits", "memory"});
  const std::string disruption = Disruption(pod, terminated, fate);
  if (reason == "OOMKilled" && exit.code + exit.signal != 0) {
    exit.out_of_memory = exit.disrupted = true;
    exit.cause = absl::StrCat("ran out of memory (OOMKilled, ",
                              limit.empty() ? "with no limit of its own" : "at " + limit, ")");
  } else if (!disruption.empty()) {
    exit.disrupted = true;
    exit.cause = disruption;
  } else if (reason == "StartError" || reason == "ContainerCannotRun") {
    exit.code = kCannotRunCode;
    exit.cause = absl::StrCat("could not be started (", ReasonAndMessage(terminated), ")");
  } else if (fate.asked_to_end) {
    if (!exit.clean()) exit.cause = "was ended by the master";
  } else if (terminated.is_null()) {
    exit.cause = "never ran, as an init container failed";
  } else if (exit.signal == SIGKILL && !limit.empty()) {
    // The runtime can miss the kernel's notice of an OOM kill.
    exit.out_of_memory = true;
    exit.cause = absl::StrCat("was killed, and probably ran out of memory (at ", limit, ")");
  }
  return exit;
}

void FindObstacle(const Json& pod, launcher::NodeInfo& info) {
  const Json& scheduled = PodCondition(pod, "PodScheduled");
  if (TextAt(scheduled, {"status"}) == "False") info.obstacle = ReasonAndMessage(scheduled);
  for (const char* list : {"containerStatuses", "initContainerStatuses"}) {
    for (const Json& container : FieldAt(pod, {"status", list})) {
      const Json& waiting = FieldAt(container, {"state", "waiting"});
      const std::string reason = TextAt(waiting, {"reason"});
      if (reason.empty() || reason == "ContainerCreating" || reason == "PodInitializing") continue;
      info.obstacle = ReasonAndMessage(waiting);
      info.hopeless = reason == "InvalidImageName" || reason == "ErrImageNeverPull";
    }
  }
}

}  // namespace

PodState ReadPod(launcher::NodeId node, const Json& pod, PodFate fate) {
  const Json& container = FieldAt(
      ItemWith(FieldAt(pod, {"status", "containerStatuses"}), "name", kContainer), {"state"});
  const Json& terminated = FieldAt(container, {"terminated"});
  const std::string phase = TextAt(pod, {"status", "phase"});
  PodState state = {{.node = node, .pod = NameOf(pod)}};
  // An exit code can come while the phase is still Running, and a deleted pod may never get one.
  if (fate.gone || !terminated.is_null() || phase == "Failed" || phase == "Succeeded") {
    state.exit = ExitOfPod(node, pod, terminated, fate);
  } else if (!container.contains("running")) {
    state.info.pending = true;
    FindObstacle(pod, state.info);
  }
  return state;
}

}  // namespace tensorkeep::kubernetes
