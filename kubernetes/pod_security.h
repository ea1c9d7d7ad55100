#pragma once

#include "kubernetes/api.h"

namespace tensorkeep::kubernetes {

// The user and group "nobody". Most images have a name for it, which some libraries look up, and it
// is who root has written as on an NFS server that squashes root.
inline constexpr int kUnprivilegedId = 65534;

// Adds what the "restricted" Pod Security level asks of the node's container, wherever the pod says
// nothing itself. A pod that asks for root or for privileges is left as it is, and so are sidecars.
void DropPrivileges(Json& pod);

}  // namespace tensorkeep::kubernetes
