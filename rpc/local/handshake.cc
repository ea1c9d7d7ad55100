#include "rpc/local/handshake.h"

#include <openssl/crypto.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace tensorkeep::rpc {
namespace {

// A ticket, with room for one descriptor and no more. It points into itself.
struct Greeting {
  Invitation::Ticket ticket = {};
  iovec data = {ticket.data(), sizeof(ticket)};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message = {.msg_iov = &data,
                    .msg_iovlen = 1,
                    .msg_control = control,
                    .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

absl::StatusOr<std::unique_ptr<SharedPipe>> ConnectPipe(const Invitation& invitation) {
  TK_ASSIGN_OR_RETURN(Socket server, ConnectToAbstractSocket(invitation.SocketName()));
  ucred peer = {};
  socklen_t size = sizeof(peer);
  if (getsockopt(server.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      peer.uid != invitation.user) {
    return absl::UnauthenticatedError("another user has the server's socket");
  }
  TK_ASSIGN_OR_RETURN(const base::UniqueDescriptor memory, SharedPipe::CreateMemory());
  Greeting greeting{invitation.ticket};
  cmsghdr* const rights = CMSG_FIRSTHDR(&greeting.message);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int number = memory.get();
  std::memcpy(CMSG_DATA(rights), &number, sizeof(number));
  if (sendmsg(server.get(), &greeting.message, MSG_NOSIGNAL) != sizeof(greeting.ticket)) {
    return absl::ErrnoToStatus(errno, "cannot greet the server");
  }
  return SharedPipe::Open(SharedPipe::End::kClient, std::move(server), memory);
}

absl::StatusOr<std::unique_ptr<SharedPipe>> AcceptPipe(Socket client,
                                                       const Invitation& invitation) {
  Greeting greeting;
  const ssize_t size = recvmsg(client.get(), &greeting.message, MSG_CMSG_CLOEXEC);
  const cmsghdr* const rights = size < 0 ? nullptr : CMSG_FIRSTHDR(&greeting.message);
  int number = -1;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
  }
  const base::UniqueDescriptor memory(number);
  if (size != sizeof(greeting.ticket) ||
      CRYPTO_memcmp(greeting.ticket.data(), invitation.ticket.data(), size) != 0) {
    return absl::UnauthenticatedError("the client has no ticket");
  }
  return SharedPipe::Open(SharedPipe::End::kServer, std::move(client), memory);
}

}  // namespace tensorkeep::rpc
