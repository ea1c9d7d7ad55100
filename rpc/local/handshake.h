#pragma once

#include <memory>

#include "rpc/local/invitation.h"
#include "rpc/local/pipe.h"
#include "rpc/server/listener.h"

// A pipe begins with one message on its socket, in which the client sends its ticket and the
// memory. There is no answer: a server that takes no pipe hangs up without having read from it.
namespace tensorkeep::rpc {

// Waits for nothing.
absl::StatusOr<std::unique_ptr<SharedPipe>> ConnectPipe(const Invitation& invitation);

// Call it once `client` is readable.
absl::StatusOr<std::unique_ptr<SharedPipe>> AcceptPipe(Socket client, const Invitation& invitation);

}  // namespace tensorkeep::rpc
