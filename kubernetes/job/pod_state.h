#pragma once

#include <optional>

#include "kubernetes/api/api.h"
#include "launcher/node.h"

namespace tensorkeep::kubernetes {

// What a pod's status says of its node.
struct PodState {
  launcher::NodeInfo info;
  std::optional<launcher::NodeExit> exit;
};

struct PodFate {
  bool gone = false;          // The object has been deleted.
  bool asked_to_end = false;  // By its master.
};

PodState ReadPod(launcher::NodeId node, const Json& pod, PodFate fate = {});

}  // namespace tensorkeep::kubernetes
