#pragma once

#include <absl/time/time.h>

#include <memory>
#include <span>
#include <string_view>

#include "http/tls_context.h"
#include "rpc/server/listener.h"
#include "tensorkeep/status.h"

namespace tensorkeep::http {

using rpc::Listener;
using rpc::Socket;

// The bytes to and from one client, with or without TLS. Each call ends at its deadline, and when
// the listener stops.
class Connection {
 public:
  // `tls` may be null. Its handshake is part of the first read.
  static absl::StatusOr<Connection> Open(const Listener& listener, Socket socket, SSL_CTX* tls);

  // Returns how many bytes it has read: 0 if no more will come in time.
  size_t Read(std::span<char> buffer, absl::Time deadline);
  [[nodiscard]] bool Write(std::string_view bytes, absl::Time deadline);
  // Tells a TLS client that nothing was cut off. Does not wait.
  void Finish();
  // Sends no more, and discards what comes until the client has closed too.
  void Drain(absl::Time deadline);

 private:
  Connection(const Listener& listener, Socket socket)
      : listener_(listener), socket_(std::move(socket)) {}

  // Repeats a read or a write, which waits for `event`, until it moves some bytes or cannot.
  template <class Attempt>
  size_t Transfer(int16_t event, absl::Time deadline, const Attempt& attempt);

  const Listener& listener_;
  Socket socket_;
  std::unique_ptr<SSL, rpc::FreeWith<SSL_free>> tls_;  // May be null.
};

}  // namespace tensorkeep::http
