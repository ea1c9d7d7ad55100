#pragma once

#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/mutex.h"
#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"

namespace tensorkeep::rpc {

struct Connection;

// Unless this is empty, a process calls even the servers on its own machine through gRPC.
inline constexpr const char* kNoSharedMemoryVariable = "TENSORKEEP_NO_SHARED_MEMORY";

// A connection to one server, made on first use and again after it breaks. The first call goes
// through gRPC. If the server is on this machine and lets that call in, the later ones go through
// shared memory. Thread-safe.
class Channel {
 public:
  // With a `server_name`, any other server at the address counts as none. `credentials` must have
  // passed Load or Validate (rpc/auth/credentials.h).
  explicit Channel(std::string address, std::string server_name = "", Credentials credentials = {});
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  const std::string& address() const { return address_; }
  const Credentials& credentials() const { return credentials_; }

 private:
  friend class GrpcTransport;
  friend class LocalTransport;

  std::shared_ptr<Connection> Connect();
  // Forgets a connection, so that the next call connects at once, where gRPC would back off.
  void Drop(const Connection& broken);

  const std::string address_;
  const std::string server_name_;
  const Credentials credentials_;
  const std::string authorization_;

  base::Mutex mutex_;
  std::shared_ptr<Connection> connection_ ABSL_GUARDED_BY(mutex_);  // May be null.
};

// One RPC of any shape: it sends its requests in order, then takes replies until the end.
struct Call {
  std::shared_ptr<Channel> channel;
  std::string method;
  std::vector<base::Bytes> requests;                  // At least one.
  std::function<absl::Status(base::Bytes)> on_reply;  // An error ends the call with that status.
  bool one_reply = false;  // A call with one request and one reply is cheaper.
  absl::Status status;     // The outcome, once the call has run.
};

// Runs the calls at once and returns when all have ended, each OK one with at least one reply.
// The calling thread does the network I/O and runs each `on_reply`. A server that cannot be reached
// gives UNAVAILABLE, without waiting, and a refused token or certificate gives UNAUTHENTICATED.
// A request to `stop` ends the calls with CANCELLED.
void RunCalls(std::span<Call> calls, absl::Time deadline, const std::stop_token& stop = {});

}  // namespace tensorkeep::rpc
