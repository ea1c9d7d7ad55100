#pragma once

#include <string>

#include "kubernetes/api.h"
#include "kubernetes/job_spec.h"
#include "launcher/launcher.h"
#include "tensorkeep/status.h"

// A pod's "metadata" and "spec", built up in layers.
namespace tensorkeep::kubernetes {

// Lays `top` over `base`. Objects merge by key, lists of containers, volumes, variables, mounts and
// ports by what names their items, and all else is replaced.
void Overlay(Json& base, const Json& top);

// A layer with nothing but these fields of the container that runs the node.
Json InContainer(Json fields);

// A layer that runs `command`. Its words and values reach the program as they are.
Json Running(const launcher::NodeCommand& command);

// The user's template files, then the flags. Errors are INVALID_ARGUMENT.
absl::StatusOr<Json> UsersTemplate(const PodSettings& settings);

// The mount that holds `path` in the node's container. Null if none does.
const Json& MountOf(const Json& pod, const std::string& path);

}  // namespace tensorkeep::kubernetes
