#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"

namespace tensorkeep::rpc {

// Hears of each call that has ended, refused ones too, on that call's thread. `method` is the path
// of one of the server's methods.
using CallObserver =
    std::function<void(const std::string& method, absl::StatusCode code, absl::Duration took)>;

struct ServerOptions {
  // A call through a channel that was made for another name is UNAVAILABLE.
  std::string name;
  Credentials credentials;
  CallObserver observer;  // May be empty.
};

// One call, as its handler sees it. Use it from the handler's thread only.
class ServerCall {
 public:
  virtual ~ServerCall() = default;

  // The next request message. Empty after the last one, and also if the call broke, so a
  // request of several messages has to mark its own end.
  virtual std::optional<base::Bytes> Read() = 0;

  // Sends one reply of several. False if the caller has gone.
  virtual bool Write(const base::Bytes& message) = 0;

  // Sends the last reply together with the status, once the handler has returned.
  virtual void WriteLast(const base::Bytes& message) = 0;

  // When a handler should stop waiting: early enough for its own error to reach the caller, and
  // never far off, even if the caller set no deadline.
  virtual absl::Time deadline() const = 0;

  // True once the caller has cancelled or gone.
  virtual bool abandoned() const = 0;
};

// ServerCall::deadline, for a caller who gives up at `expiry`.
absl::Time HandlerDeadline(absl::Time expiry);

struct Method {
  std::string path;  // "/package.Service/Method".
  std::function<absl::Status(ServerCall&)> handler;
};

// A gRPC server for methods over raw messages, which clients on its machine reach through shared
// memory once it has let a call of theirs in. Each call has a thread, so handlers may block.
// It also serves reflection. With a token, no method hears of a call that lacks it. On loopback
// with neither a token nor mutual TLS, none hears of another Unix user's. Clients that would leave
// the process short of file descriptors get RESOURCE_EXHAUSTED.
class Server {
 public:
  // `address` is "host:port"; port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const std::string& address,
                                                       std::vector<Method> methods,
                                                       ServerOptions options = {});

  // Cancels the calls in progress and waits for their handlers, so wake those that block first.
  virtual ~Server() = default;

  // With the port that was bound.
  virtual const std::string& address() const = 0;
};

}  // namespace tensorkeep::rpc
