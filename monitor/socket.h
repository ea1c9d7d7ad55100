#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <string>
#include <utility>

#include "core/status.h"
#include "core/unique_descriptor.h"

// Sockets that never block and are closed on exec.
namespace tensorkeep::monitor {

using Socket = UniqueDescriptor;

// Thread-safe.
class Listener {
 public:
  // `address` is "host:port", with an IPv6 host in brackets. Port 0 picks a free one.
  static absl::StatusOr<Listener> Open(const std::string& address);

  // With the port that was picked.
  const std::string& address() const { return address_; }

  // Waits for a client. CANCELLED after Stop.
  absl::StatusOr<Socket> Accept() const;

  // Waits for poll's `events`, or an error, on a client's socket. False at the deadline, and after
  // Stop.
  bool Await(const Socket& socket, int16_t events, absl::Time deadline) const;

  void Stop();

 private:
  Listener(Socket socket, Socket stopped, std::string address)
      : socket_(std::move(socket)), stopped_(std::move(stopped)), address_(std::move(address)) {}

  Socket socket_;
  Socket stopped_;  // An eventfd, readable from Stop on.
  std::string address_;
};

}  // namespace tensorkeep::monitor
