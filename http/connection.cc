#include "http/connection.h"

#include <absl/time/clock.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace tensorkeep::http {

absl::StatusOr<Connection> Connection::Open(const Listener& listener, Socket socket, SSL_CTX* tls) {
  Connection connection(listener, std::move(socket));
  if (tls == nullptr) return connection;
  connection.tls_.reset(SSL_new(tls));
  if (!connection.tls_ || SSL_set_fd(connection.tls_.get(), connection.socket_.get()) != 1) {
    return absl::ResourceExhaustedError("no memory for a TLS connection");
  }
  SSL_set_accept_state(connection.tls_.get());
  return connection;
}

template <class Attempt>
size_t Connection::Transfer(int16_t event, absl::Time deadline, const Attempt& attempt) {
  while (absl::Now() < deadline) {
    if (tls_) ERR_clear_error();  // SSL_get_error would take an old one for this call's.
    const int moved = attempt();
    if (moved > 0) return moved;
    if (tls_) {
      const int error = SSL_get_error(tls_.get(), moved);
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) break;
      event = error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    } else if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
      break;
    }
    if (!listener_.Await(socket_, event, deadline)) break;
  }
  return 0;
}

size_t Connection::Read(std::span<char> buffer, absl::Time deadline) {
  return Transfer(POLLIN, deadline, [&] {
    return tls_ ? SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size()))
                : static_cast<int>(recv(socket_.get(), buffer.data(), buffer.size(), 0));
  });
}

bool Connection::Write(std::string_view bytes, absl::Time deadline) {
  constexpr size_t kMostAtOnce = size_t{1} << 20;
  while (!bytes.empty()) {
    const size_t size = std::min(bytes.size(), kMostAtOnce);
    const size_t written = Transfer(POLLOUT, deadline, [&] {
      return tls_ ? SSL_write(tls_.get(), bytes.data(), static_cast<int>(size))
                  : static_cast<int>(send(socket_.get(), bytes.data(), size, MSG_NOSIGNAL));
    });
    if (written == 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

void Connection::Finish() {
  if (tls_) SSL_shutdown(tls_.get());
}

void Connection::Drain(absl::Time deadline) {
  shutdown(socket_.get(), SHUT_WR);
  tls_.reset();
  for (std::array<char, 64 << 10> ignored; Read(ignored, deadline) > 0;) {
  }
}

}  // namespace tensorkeep::http
