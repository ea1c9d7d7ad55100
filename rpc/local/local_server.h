#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <thread>

#include "rpc/local/invitation.h"
#include "rpc/server/listener.h"
#include "rpc/server/server.h"

namespace tensorkeep::rpc {

// Serves the calls that come through shared memory, with a thread for each pipe. It hangs up on a
// client that it has no room for, which then uses gRPC. Only rpc/ includes this.
class LocalServer {
 public:
  using Handler = std::function<absl::Status(const std::string& method, ServerCall&)>;

  static absl::StatusOr<std::unique_ptr<LocalServer>> Start(Handler handler);

  // Cancels the calls in progress, and waits for their handlers.
  ~LocalServer();

  // Whoever has it may call every method.
  const Invitation& invitation() const { return invitation_; }

 private:
  struct PipeThread {
    std::atomic<bool> greeted = false;
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  LocalServer(const Invitation& invitation, Listener listener, Handler handler)
      : invitation_(invitation), listener_(std::move(listener)), handler_(std::move(handler)) {}

  void Admit(const Socket& client);
  void Serve(Socket client, std::atomic<bool>& greeted, const std::stop_token& stop) const;

  const Invitation invitation_;
  const Listener listener_;
  const Handler handler_;
  std::list<PipeThread> threads_;  // The accepting thread's, for as long as it runs.
  std::jthread accepting_;
};

}  // namespace tensorkeep::rpc
