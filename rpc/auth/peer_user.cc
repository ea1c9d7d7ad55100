#include "rpc/auth/peer_user.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <vector>

#include "base/address.h"
#include "rpc/auth/credentials.h"

namespace tensorkeep::rpc {
namespace {

// In the network's byte order. An IPv4 address is mapped into IPv6.
struct TcpEnd {
  bool is_ipv4() const { return words[0] == 0 && words[1] == 0 && words[2] == htonl(0xffff); }

  std::array<uint32_t, 4> words = {};
  uint16_t port = 0;
};

// `name` is getsockname or getpeername.
std::optional<TcpEnd> EndOf(const Socket& socket, int (*name)(int, sockaddr*, socklen_t*)) {
  sockaddr_in6 address = {};
  socklen_t size = sizeof(address);
  if (name(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) return std::nullopt;
  TcpEnd end = {.port = address.sin6_port};
  if (address.sin6_family == AF_INET6) {
    std::memcpy(end.words.data(), &address.sin6_addr, sizeof(end.words));
    return end;
  }
  sockaddr_in ipv4 = {};
  std::memcpy(&ipv4, &address, sizeof(ipv4));
  end.words = {0, 0, htonl(0xffff), ipv4.sin_addr.s_addr};
  return end;
}

// As /proc/net/tcp or tcp6 has it.
std::string ProcText(const TcpEnd& end, bool as_ipv4) {
  std::string text;
  for (size_t i = as_ipv4 ? 3 : 0; i < end.words.size(); ++i) {
    absl::StrAppendFormat(&text, "%08X", end.words[i]);
  }
  return absl::StrFormat("%s:%04X", text, ntohs(end.port));
}

}  // namespace

bool IsForOwnerOnly(const std::string& address, const Credentials& credentials) {
  return credentials.token.empty() && !credentials.mutual_tls && IsLoopback(base::HostOf(address));
}

bool IsFromOwner(const Socket& client) {
  const std::optional<uid_t> user = PeerUserByNetlink(client);
  return (user ? user : PeerUserByProc(client)) == geteuid();
}

std::optional<uid_t> PeerUserByNetlink(const Socket& client) {
  const std::optional<TcpEnd> own = EndOf(client, getsockname);
  const std::optional<TcpEnd> peer = EndOf(client, getpeername);
  const Socket kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!own || !peer || kernel.get() < 0) return std::nullopt;
  struct {
    nlmsghdr head;
    inet_diag_req_v2 body;
  } request = {};
  request.head = {.nlmsg_len = sizeof(request),
                  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                  .nlmsg_flags = NLM_F_REQUEST};
  request.body.sdiag_family = peer->is_ipv4() ? AF_INET : AF_INET6;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  const int skipped = peer->is_ipv4() ? 3 : 0;
  std::copy(peer->words.begin() + skipped, peer->words.end(), id.idiag_src);
  std::copy(own->words.begin() + skipped, own->words.end(), id.idiag_dst);
  id.idiag_sport = peer->port;
  id.idiag_dport = own->port;
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);
  struct {
    nlmsghdr head;
    inet_diag_msg body;
  } reply = {};
  // The kernel answers before `send` returns.
  if (send(kernel.get(), &request, sizeof(request), 0) != sizeof(request) ||
      recv(kernel.get(), &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply) ||
      reply.head.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // For want of the connection, it may give a listener on that port. And a socket that has been
  // closed has no inode, and shows as root's.
  if (reply.body.idiag_state == TCP_LISTEN || reply.body.idiag_inode == 0) return std::nullopt;
  return reply.body.idiag_uid;
}

std::optional<uid_t> PeerUserByProc(const Socket& client) {
  constexpr size_t kLocal = 1;
  constexpr size_t kRemote = 2;
  constexpr size_t kUser = 7;
  constexpr size_t kInode = 9;
  const std::optional<TcpEnd> own = EndOf(client, getsockname);
  const std::optional<TcpEnd> peer = EndOf(client, getpeername);
  if (!own || !peer) return std::nullopt;
  for (const bool as_ipv4 : {false, true}) {  // A socket of IPv6 can call an address of IPv4.
    if (as_ipv4 && !peer->is_ipv4()) break;
    const std::string local = ProcText(*peer, as_ipv4);
    const std::string remote = ProcText(*own, as_ipv4);
    std::ifstream table(as_ipv4 ? "/proc/net/tcp" : "/proc/net/tcp6");
    for (std::string line; std::getline(table, line);) {
      const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
      uid_t user = 0;
      if (fields.size() > kInode && fields[kLocal] == local && fields[kRemote] == remote &&
          fields[kInode] != "0" && absl::SimpleAtoi(fields[kUser], &user)) {
        return user;
      }
    }
  }
  return std::nullopt;
}

}  // namespace tensorkeep::rpc
