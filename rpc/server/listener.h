#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "tensorkeep/status.h"

// Sockets that never block and are closed on exec.
namespace tensorkeep::rpc {

using Socket = base::UniqueDescriptor;

// Thread-safe.
class Listener {
 public:
  // `address` is "host:port", with an IPv6 host in brackets. Port 0 picks a free one. It listens on
  // all of the host's addresses, and for either wildcard on IPv4 and IPv6.
  static absl::StatusOr<Listener> Open(const std::string& address);

  // On an abstract Unix socket, which is no file and goes with its process.
  static absl::StatusOr<Listener> OpenAbstract(const std::string& name);

  // With the port that was picked.
  const std::string& address() const { return address_; }

  // Starts a thread that gives each client to `serve`, and takes no signal. A request that the
  // thread stop ends all waits on this listener, for good. The listener must outlive it.
  std::jthread AcceptOnThread(std::function<void(Socket)> serve) const;

  // Waits for poll's `events`, or an error, on a client's socket. False at the deadline, and once
  // the listener has stopped.
  bool Await(const Socket& socket, int16_t events, absl::Time deadline) const;

 private:
  Listener(std::vector<Socket> sockets, Socket stopped, std::string address)
      : sockets_(std::move(sockets)), stopped_(std::move(stopped)), address_(std::move(address)) {}

  void AcceptUntilStopped(const std::function<void(Socket)>& serve) const;

  std::vector<Socket> sockets_;
  Socket stopped_;  // An eventfd, readable once the listener has stopped.
  std::string address_;
};

absl::StatusOr<Socket> ConnectToAbstractSocket(const std::string& name);

}  // namespace tensorkeep::rpc
