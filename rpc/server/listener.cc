#include "rpc/server/listener.h"

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>
#include <memory>
#include <set>
#include <span>
#include <system_error>

#include "base/address.h"
#include "base/text.h"

namespace tensorkeep::rpc {
namespace {

constexpr absl::Duration kAcceptPause = absl::Milliseconds(50);
// A client that takes no bytes for this long is cut off, as gRPC's own listener would have it.
constexpr int kUnacknowledgedMilliseconds = 10'000;

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Addresses> Resolve(std::string host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    return absl::UnavailableError(absl::StrCat(gai_strerror(error), "; check the host's name"));
  }
  return Addresses(found, freeaddrinfo);
}

bool SetOption(const Socket& socket, int level, int option, int value) {
  return setsockopt(socket.get(), level, option, &value, sizeof(value)) == 0;
}

// Sets `port` to the one that is bound. False, with errno, if it fails.
bool ListenOn(const Socket& socket, const addrinfo& host, uint16_t& port) {
  sockaddr_in6 address = {};  // Both families have their port in the same place.
  socklen_t size = std::min<socklen_t>(host.ai_addrlen, sizeof(address));
  std::memcpy(&address, host.ai_addr, size);
  address.sin6_port = htons(port);
  // SO_REUSEADDR lets a relaunched node have the port at once, but lets no two listen on it.
  // Clients' sockets inherit the options of TCP.
  if (socket.get() < 0 || !SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1) ||
      !SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1) ||
      (host.ai_family == AF_INET6 && !SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
      bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      listen(socket.get(), INT_MAX) != 0 ||
      getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    return false;
  }
  // Not every kernel has this option.
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kUnacknowledgedMilliseconds);
  port = ntohs(address.sin6_port);
  return true;
}

// On each of the host's addresses that this machine has. ALREADY_EXISTS if another has the port
// on any of them, since that one would get some of the clients.
absl::StatusOr<std::vector<Socket>> ListenOnAll(const std::string& host, uint16_t& port) {
  TK_ASSIGN_OR_RETURN(const Addresses addresses, Resolve(host));
  std::vector<Socket> sockets;
  std::set<std::string_view> seen;
  int error = 0;
  for (const addrinfo* at = addresses.get(); at != nullptr; at = at->ai_next) {
    if (!seen.emplace(reinterpret_cast<const char*>(at->ai_addr), at->ai_addrlen).second) continue;
    Socket listening(socket(at->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (ListenOn(listening, *at, port)) {
      sockets.push_back(std::move(listening));
    } else if (error = errno; error == EADDRINUSE) {
      return absl::AlreadyExistsError("the port is in use; choose another");
    }
  }
  if (!sockets.empty()) return sockets;
  return absl::UnavailableError(std::generic_category().message(error) + "; choose another");
}

// Makes a socket, and has `attach` bind or connect it.
absl::StatusOr<Socket> AbstractSocket(const std::string& name,
                                      int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 +
                      name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  Socket made(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (attach(made.get(), reinterpret_cast<sockaddr*>(&address), size) == 0) return made;
  return absl::ErrnoToStatus(errno, "cannot use the socket @" + name);
}

}  // namespace

absl::StatusOr<Socket> ConnectToAbstractSocket(const std::string& name) {
  return AbstractSocket(name, connect);
}

absl::StatusOr<Listener> Listener::OpenAbstract(const std::string& name) {
  std::vector<Socket> sockets;
  TK_ASSIGN_OR_RETURN(sockets.emplace_back(), AbstractSocket(name, bind));
  Socket stopped(eventfd(0, EFD_CLOEXEC));
  if (stopped.get() < 0 || listen(sockets.front().get(), INT_MAX) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on @" + name);
  }
  return Listener(std::move(sockets), std::move(stopped), "@" + name);
}

absl::StatusOr<Listener> Listener::Open(const std::string& address) {
  constexpr int kTriesForAFreePort = 8;  // One that is free on a host's first address, but not all.
  const size_t colon = address.rfind(':');
  uint32_t wanted = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &wanted) || wanted > UINT16_MAX) {
    return absl::InvalidArgumentError(absl::StrCat(
        base::Quote(address), " is not an address; give HOST:PORT, with a port up to 65535"));
  }
  Socket stopped(eventfd(0, EFD_CLOEXEC));
  if (stopped.get() < 0) return absl::ErrnoToStatus(errno, "cannot listen on " + address);
  const std::string host = base::HostOf(address);
  std::string next = base::IsWildcard(host) ? "::" : host;
  for (int tries = 1;; ++tries) {
    auto port = static_cast<uint16_t>(wanted);
    absl::StatusOr<std::vector<Socket>> sockets = ListenOnAll(next, port);
    if (sockets.ok()) {
      return Listener(*std::move(sockets), std::move(stopped), absl::StrCat(host, ":", port));
    }
    const bool in_use = absl::IsAlreadyExists(sockets.status());
    if (!in_use && next == "::") {
      next = "0.0.0.0";  // The machine has no IPv6.
    } else if (!in_use || wanted != 0 || tries >= kTriesForAFreePort) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", address, ": ", sockets.status().message()));
    }
  }
}

std::jthread Listener::AcceptOnThread(std::function<void(Socket)> serve) const {
  // A node may call this before it holds back SIGTERM for a thread of its own. And OpenSSL's
  // writes raise SIGPIPE.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  std::jthread thread([this, serve = std::move(serve)](const std::stop_token& stop) {
    const std::stop_callback end_waits(stop, [this] { eventfd_write(stopped_.get(), 1); });
    AcceptUntilStopped(serve);
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

void Listener::AcceptUntilStopped(const std::function<void(Socket)>& serve) const {
  std::vector<pollfd> watched = {{stopped_.get(), POLLIN}};
  for (const Socket& socket : sockets_) watched.push_back({socket.get(), POLLIN});
  while (watched.front().revents == 0) {
    if (poll(watched.data(), watched.size(), /*timeout=*/-1) < 0) absl::SleepFor(kAcceptPause);
    for (const pollfd& listening : std::span(watched).subspan(1)) {
      if (listening.revents == 0) continue;
      Socket client(accept4(listening.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (client.get() >= 0) {
        serve(std::move(client));
      } else if (errno != EAGAIN && errno != ECONNABORTED) {
        absl::SleepFor(kAcceptPause);  // A process that is out of descriptors would spin.
      }
    }
  }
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

}  // namespace tensorkeep::rpc
