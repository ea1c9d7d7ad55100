#include "rpc/channel.h"

#include <absl/strings/match.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <deque>

#include "base/sanitizer.h"
#include "rpc/auth/access.h"
#include "rpc/grpc_glue.h"
#include "rpc/interruption.h"
#include "rpc/server/descriptors.h"

namespace tensorkeep::rpc {

struct Channel::Connection {
  grpc::GenericStub stub;
};

Channel::Channel(std::string address, std::string server_name, Credentials credentials)
    : address_(std::move(address)),
      server_name_(std::move(server_name)),
      credentials_(std::move(credentials)),
      authorization_(Authorization(credentials_)) {
  PrepareGrpc();
  Connect();
}

std::shared_ptr<Channel::Connection> Channel::Connect() {
  const base::MutexLock lock(mutex_);
  if (connection_) return connection_;
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : TransportSettings()) arguments.SetInt(name, value);
  // Callers retry, since they know what is safe to repeat. gRPC's retries would buffer every push.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5'000);  // Despite its name, a timeout.
  arguments.SetUserAgentPrefix(UserAgent());
  if (const std::string& name = credentials_.tls_server_name; !name.empty()) {
    arguments.SetSslTargetNameOverride(name);
  }
  connection_ = std::make_shared<Connection>(Connection{grpc::GenericStub(
      grpc::CreateCustomChannel(address_, ChannelSecurity(credentials_), arguments))});
  return connection_;
}

void Channel::Drop(const Connection& broken) {
  const base::MutexLock lock(mutex_);
  if (connection_.get() == &broken) connection_.reset();
}

Channel::~Channel() = default;

// Drives one call. It has at most one write and one read (or the finish) in flight.
class CallRunner {
 public:
  // The tag of an operation in the completion queue.
  struct Event {
    CallRunner& runner;
    void (CallRunner::*handle)(bool ok);
  };

  CallRunner(Call& call, grpc::CompletionQueue& queue, absl::Time deadline, size_t& in_flight)
      : call_(call), in_flight_(in_flight), connection_(call.channel->Connect()) {
    call_.status = absl::OkStatus();
    context_.set_deadline(absl::ToChronoTime(deadline));
    if (const std::string& name = call.channel->server_name_; !name.empty()) {
      context_.AddMetadata(kServerNameHeader, name);
    }
    if (const std::string& authorization = call.channel->authorization_; !authorization.empty()) {
      context_.AddMetadata(kTokenHeader, authorization);
    }
    if (call.one_reply && call.requests.size() == 1) {
      unary_ = connection_->stub.PrepareUnaryCall(&context_, call.method,
                                                  ToByteBuffer(call.requests.front()), &queue);
      unary_->StartCall();
      unary_->Finish(&reply_, &outcome_, Await(answered_));
      return;
    }
    context_.set_initial_metadata_corked(true);  // Headers go out with the first message.
    streaming_ = connection_->stub.PrepareCall(&context_, call.method, &queue);
    streaming_->StartCall(nullptr);
    WriteNext(true);
    streaming_->Read(&reply_, Await(read_));
  }

  // Thread-safe.
  void Cancel() { context_.TryCancel(); }

 private:
  Event* Await(Event& event) {
    ++in_flight_;
    return &event;
  }

  void WriteNext(bool ok) {
    if (!ok || finishing_ || sent_ == call_.requests.size()) return;
    const grpc::ByteBuffer message = ToByteBuffer(call_.requests[sent_++]);
    grpc::WriteOptions options;
    if (sent_ == call_.requests.size()) options.set_last_message();
    streaming_->Write(message, options, Await(written_));
  }

  void OnRead(bool ok) {
    if (!ok) {
      finishing_ = true;
      streaming_->Finish(&outcome_, Await(finished_));
      return;
    }
    TakeReply();
    streaming_->Read(&reply_, Await(read_));
  }

  void OnAnswered(bool ok) {
    if (outcome_.ok() && reply_.Valid()) TakeReply();
    OnFinished(ok);
  }

  void TakeReply() {
    if (call_.status.ok()) {
      replied_ = true;
      call_.status = call_.on_reply(FromByteBuffer(reply_));
      if (!call_.status.ok()) context_.TryCancel();
    }
    base::InsideLibrary([this] { reply_.Clear(); });
  }

  void OnFinished(bool /*ok*/) {
    absl::Status outcome = FromGrpc(outcome_);
    if (absl::IsUnavailable(outcome)) {
      Channel& channel = *call_.channel;
      channel.Drop(*connection_);
      outcome = ExplainUnavailable(outcome, channel.credentials_, !channel.server_name_.empty());
    } else if (absl::StartsWith(outcome.message(), kTooManyClients)) {
      call_.channel->Drop(*connection_);  // Only a new connection can find room.
    }
    call_.status.Update(std::move(outcome));
    if (!replied_) call_.status.Update(absl::InternalError("the server sent no reply"));
  }

  Call& call_;
  size_t& in_flight_;
  const std::shared_ptr<Channel::Connection> connection_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> streaming_;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> unary_;
  size_t sent_ = 0;
  bool replied_ = false;
  bool finishing_ = false;
  grpc::ByteBuffer reply_;
  grpc::Status outcome_;
  Event written_{*this, &CallRunner::WriteNext};
  Event read_{*this, &CallRunner::OnRead};
  Event answered_{*this, &CallRunner::OnAnswered};
  Event finished_{*this, &CallRunner::OnFinished};
};

void RunCalls(std::span<Call> calls, absl::Time deadline, const std::stop_token& stop) {
  grpc::CompletionQueue queue;
  size_t in_flight = 0;
  std::deque<CallRunner> runners;
  for (Call& call : calls) runners.emplace_back(call, queue, deadline, in_flight);
  const auto cancel = [&] {
    for (CallRunner& runner : runners) runner.Cancel();
  };
  const std::stop_callback on_stop(stop, cancel);
  while (in_flight > 0) {
    if (Interruption::Requested()) cancel();
    const auto until = absl::ToChronoTime(Interruption::NextPoll());
    void* tag = nullptr;
    bool ok = false;
    bool arrived = false;
    base::InsideLibrary(
        [&] { arrived = queue.AsyncNext(&tag, &ok, until) == grpc::CompletionQueue::GOT_EVENT; });
    if (!arrived) continue;
    --in_flight;
    const auto& event = *static_cast<CallRunner::Event*>(tag);
    (event.runner.*event.handle)(ok);
  }
}

}  // namespace tensorkeep::rpc
