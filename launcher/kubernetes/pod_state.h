#pragma once

#include <optional>

#include "launcher/kubernetes/api.h"
#include "launcher/node.h"

namespace tensorkeep::kubernetes {

// What a pod's status says of its node.
struct PodState {
  NodeInfo info;
  std::optional<NodeExit> exit;
};

struct PodFate {
  bool gone = false;          // The object has been deleted.
  bool asked_to_end = false;  // By its master.
};

PodState ReadPod(NodeId node, const Json& pod, PodFate fate = {});

}  // namespace tensorkeep::kubernetes
