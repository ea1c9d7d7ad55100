#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <functional>
#include <list>
#include <memory>
#include <thread>

#include "base/mutex.h"
#include "rpc/server/accepted_server.h"
#include "rpc/server/server.h"

namespace tensorkeep::rpc {

// A gRPC server that gives every call, as raw messages, to one handler that may block.
//
// The idle threads all poll the network. The one that receives a call runs its handler and does its
// I/O, so no call is handed from thread to thread. The last idle thread starts another before it
// takes a call. Thread-safe. Only rpc/ includes this.
class RawServer {
 public:
  using Handler =
      std::function<absl::Status(grpc::GenericServerContext&, ServerCall&)>;  // Throws nothing.

  static absl::StatusOr<std::unique_ptr<RawServer>> Start(
      grpc::ServerBuilder& builder, std::shared_ptr<grpc::ServerCredentials> security,
      Handler handler);

  // Cancels the calls that do not end in a moment, and waits for their handlers.
  ~RawServer();

  bool Serve(const Socket& client, DescriptorRange range) { return server_.Serve(client, range); }

 private:
  struct Slot;
  using Threads = std::list<std::jthread>;

  explicit RawServer(Handler handler) : handler_(std::move(handler)) {}

  // False if the limit on threads, or the system, allows no more.
  bool AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work() ABSL_LOCKS_EXCLUDED(mutex_);
  // Lends gRPC the slot for a call to come. False if the thread is not needed.
  bool Offer(std::unique_ptr<Slot> slot) ABSL_LOCKS_EXCLUDED(mutex_);
  // Counts the thread as busy. False if that leaves none to receive calls.
  bool LeaveIdle() ABSL_LOCKS_EXCLUDED(mutex_);
  void Retire(Threads::iterator thread) ABSL_LOCKS_EXCLUDED(mutex_);

  const Handler handler_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> arrivals_;  // Its tags are slots.
  AcceptedServer server_{absl::Milliseconds(200)};  // Lets replies that are on their way get out.

  base::Mutex mutex_;
  base::CondVar retired_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  int idle_ ABSL_GUARDED_BY(mutex_) = 0;  // Threads that wait. gRPC holds a slot for each.
  Threads threads_ ABSL_GUARDED_BY(mutex_);
  std::jthread last_retired_ ABSL_GUARDED_BY(mutex_);  // The next thread to retire joins it.
};

}  // namespace tensorkeep::rpc
