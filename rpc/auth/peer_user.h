#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "rpc/server/listener.h"
#include "tensorkeep/credentials.h"

// Which Unix user is at the other end of a TCP connection on loopback.
namespace tensorkeep::rpc {

inline constexpr const char* kOwnerOnly =
    "only the Unix user who started this server may call it, and the kernel does not show that "
    "user as the caller; to let others in, start it with --token-file and give them the token";

// Whether a server at "host:port" has nothing but the caller's user to go by.
bool IsForOwnerOnly(const std::string& address, const Credentials& credentials);

// Whether this process's user has the other end open. False if that cannot be told.
bool IsFromOwner(const Socket& client);

// Two ways to ask who made the other end: at once through sock_diag(7), which some kernels lack,
// or by reading all of /proc/net/tcp. Empty if it is not found, or no process has it open.
std::optional<uid_t> PeerUserByNetlink(const Socket& client);
std::optional<uid_t> PeerUserByProc(const Socket& client);

}  // namespace tensorkeep::rpc
