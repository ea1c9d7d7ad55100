#pragma once

#include <string>

#include "job/description.h"
#include "kubernetes/api/api.h"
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
absl::StatusOr<Json> UsersTemplate(const job::PodSettings& settings);

// The mount that holds `path` in the node's container. Null if none does.
const Json& MountOf(const Json& pod, const std::string& path);

// The user and group "nobody". Most images have a name for it, which some libraries look up, and it
// is who root has written as on an NFS server that squashes root.
inline constexpr int kUnprivilegedId = 65534;

// Adds what the "restricted" Pod Security level asks of the node's container, wherever the pod says
// nothing itself. A pod that asks for root or for privileges is left as it is, and so are sidecars.
void DropPrivileges(Json& pod);

}  // namespace tensorkeep::kubernetes
