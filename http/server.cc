#include "http/server.h"

#include <absl/time/clock.h>

#include <atomic>
#include <list>
#include <thread>
#include <utility>

#include "base/mutex.h"
#include "http/connection.h"
#include "http/responder.h"
#include "rpc/auth/peer_user.h"

namespace tensorkeep::http {
namespace {

// Gives each connection a thread.
class ThreadedServer final : public Server {
 public:
  ThreadedServer(const Options& options, Service service, Listener listener, TlsContext tls)
      : options_(options),
        owner_only_(rpc::IsForOwnerOnly(options.address, options.credentials)),
        responder_(Responder::Make(options, std::move(service))),
        listener_(std::move(listener)),
        tls_(std::move(tls)),
        acceptor_(listener_.AcceptOnThread(std::bind_front(&ThreadedServer::Admit, this))) {}

  const std::string& address() const override { return listener_.address(); }

 private:
  struct Client {
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  // Runs on the acceptor's thread, from which the others inherit their blocked signals.
  void Admit(Socket socket) {
    constexpr size_t kRefusalsAtOnce = 16;
    clients_.remove_if([](const Client& client) { return client.ended.load(); });
    const bool refuses = options_.idle_timeout > absl::ZeroDuration();
    const size_t most_threads = options_.max_connections + (refuses ? kRefusalsAtOnce : 0);
    const base::MutexLock lock(mutex_);
    const bool has_room = served_ < options_.max_connections;
    served_ += has_room ? 1 : 0;
    ++threads_;
    Client& client = clients_.emplace_back();
    client.thread = std::jthread([this, &client, has_room, own = std::move(socket)]() mutable {
      Converse(std::move(own), has_room);
      const base::MutexLock ending(mutex_);
      served_ -= has_room ? 1 : 0;
      --threads_;
      client.ended = true;
      thread_ended_.NotifyAll();
    });
    // Further clients wait in the kernel's backlog, and hold no descriptor.
    thread_ended_.Wait(
        mutex_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return threads_ < most_threads; });
  }

  void Converse(Socket socket, bool has_room) {
    using enum Responder::Caller;
    constexpr absl::Duration kLongestDrain = absl::Seconds(2);
    const bool admitted = !owner_only_ || rpc::IsFromOwner(socket);
    const Responder::Caller caller = !admitted ? kNotTheOwner : has_room ? kWelcome : kOneTooMany;
    absl::StatusOr<Connection> connection =
        Connection::Open(listener_, std::move(socket), tls_.get());
    if (!connection.ok()) return;

    absl::Time deadline = absl::Now() + (has_room ? options_.request_timeout : kLongestDrain);
    bool idle = false;  // A request's time runs from its first byte.
    Wire wire = {[&](std::span<char> buffer) {
                   const size_t read = connection->Read(buffer, deadline);
                   if (std::exchange(idle, false))
                     deadline = absl::Now() + options_.request_timeout;
                   return read;
                 },
                 [&](std::string_view bytes) {
                   return connection->Write(bytes, absl::Now() + options_.reply_timeout);
                 }};
    Responder::Next next = responder_->Respond(wire, caller);
    for (; next == Responder::Next::kRequest; next = responder_->Respond(wire, caller)) {
      idle = wire.unread.empty();
      deadline = absl::Now() + (idle ? options_.idle_timeout : options_.request_timeout);
    }
    connection->Finish();
    if (next == Responder::Next::kDrainAndClose) connection->Drain(absl::Now() + kLongestDrain);
  }

  const Options options_;
  const bool owner_only_;
  const std::unique_ptr<Responder> responder_;
  const Listener listener_;
  const TlsContext tls_;  // May be null.

  base::Mutex mutex_;
  base::CondVar thread_ended_;
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t served_ ABSL_GUARDED_BY(mutex_) = 0;  // The connections that are not being refused.

  std::list<Client> clients_;  // The acceptor's own.
  std::jthread acceptor_;      // Last, as stopping it ends the clients' waits.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, Service service) {
  TK_ASSIGN_OR_RETURN(TlsContext tls, MakeTlsContext(options.credentials));
  TK_ASSIGN_OR_RETURN(Listener listener, Listener::Open(options.address));
  return std::make_unique<ThreadedServer>(options, std::move(service), std::move(listener),
                                          std::move(tls));
}

}  // namespace tensorkeep::http
