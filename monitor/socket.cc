#include "monitor/socket.h"

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

#include "core/text.h"

namespace tensorkeep::monitor {
namespace {

constexpr int kBacklog = 64;
constexpr absl::Duration kAcceptPause = absl::Milliseconds(50);

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Addresses> Resolve(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > 65535) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(address), " is not an address; give HOST:PORT, with a port up to 65535"));
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return absl::UnavailableError(absl::StrCat("cannot listen on ", address, ": ",
                                               gai_strerror(error), "; check the host's name"));
  }
  return Addresses(found, freeaddrinfo);
}

bool SetOption(const Socket& socket, int level, int option, int value) {
  return setsockopt(socket.get(), level, option, &value, sizeof(value)) == 0;
}

// Returns the port, or 0 with errno set.
uint16_t ListenOn(const Socket& socket, const addrinfo& address) {
  sockaddr_storage bound = {};
  socklen_t size = sizeof(bound);
  const bool ipv6 = address.ai_family == AF_INET6;
  // SO_REUSEADDR lets a relaunched node have the port at once, but lets no two listen on it.
  if (socket.get() < 0 || !SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1) ||
      !SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1) ||
      (ipv6 && !SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
      bind(socket.get(), address.ai_addr, address.ai_addrlen) != 0 ||
      listen(socket.get(), kBacklog) != 0 ||
      getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    return 0;
  }
  return ntohs(ipv6 ? reinterpret_cast<const sockaddr_in6&>(bound).sin6_port
                    : reinterpret_cast<const sockaddr_in&>(bound).sin_port);
}

absl::Status ListenError(const std::string& address, int error) {
  return absl::UnavailableError(absl::StrCat(
      "cannot listen on ", address, ": ",
      error == EADDRINUSE ? "the port is in use" : std::generic_category().message(error),
      "; choose another"));
}

}  // namespace

absl::StatusOr<Listener> Listener::Open(const std::string& address) {
  TK_ASSIGN_OR_RETURN(const Addresses addresses, Resolve(address));
  Socket stopped(eventfd(0, EFD_CLOEXEC));
  if (stopped.get() < 0) return ListenError(address, errno);
  int error = 0;
  // A host's other address must not hide that the port is in use.
  for (const addrinfo* at = addresses.get(); at != nullptr && error != EADDRINUSE;
       at = at->ai_next) {
    Socket listening(socket(at->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (const uint16_t port = ListenOn(listening, *at); port != 0) {
      return Listener(std::move(listening), std::move(stopped),
                      absl::StrCat(address.substr(0, address.rfind(':')), ":", port));
    }
    error = errno;
  }
  return ListenError(address, error);
}

absl::StatusOr<Socket> Listener::Accept() const {
  while (Await(socket_, POLLIN, absl::InfiniteFuture())) {
    Socket client(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (client.get() >= 0) return client;
    // A process that is out of descriptors would spin.
    if (errno != EAGAIN) absl::SleepFor(kAcceptPause);
  }
  return absl::CancelledError("the server is stopping");
}

bool Listener::Await(const Socket& socket, int16_t events, absl::Time deadline) const {
  for (absl::Time now = absl::Now(); now < deadline; now = absl::Now()) {
    std::array<pollfd, 2> watched = {{{stopped_.get(), POLLIN}, {socket.get(), events}}};
    const absl::Duration wait = std::min(deadline - now, absl::Hours(1));
    const int milliseconds = static_cast<int>(absl::ToInt64Milliseconds(wait)) + 1;
    if (poll(watched.data(), watched.size(), milliseconds) > 0) return watched[0].revents == 0;
  }
  return false;
}

void Listener::Stop() { eventfd_write(stopped_.get(), 1); }

}  // namespace tensorkeep::monitor
