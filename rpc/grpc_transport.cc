#include "rpc/grpc_transport.h"

#include <absl/strings/match.h>

#include <functional>

#include "base/sanitizer.h"
#include "rpc/auth/access.h"
#include "rpc/connection.h"
#include "rpc/grpc_glue.h"
#include "rpc/local/invitation.h"
#include "rpc/server/descriptors.h"

namespace tensorkeep::rpc {

// Drives one call. It has at most one write and one read (or the finish) in flight.
class GrpcTransport::Runner {
 public:
  // The tag of an operation in the completion queue.
  struct Event {
    Runner& runner;
    void (Runner::*handle)(bool ok);
  };

  Runner(Call& call, grpc::CompletionQueue& queue, GrpcTransport& transport)
      : call_(call),
        in_flight_(transport.in_flight_),
        connection_(call.channel->Connect()),
        on_stop_(transport.stop_, [this] { Cancel(); }) {
    context_.set_deadline(absl::ToChronoTime(transport.deadline_));
    if (asks_for_invitation_) context_.AddMetadata(kMachineHeader, ThisMachine());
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

  std::optional<Invitation> ReadInvitation() const {
    const auto& trailers = context_.GetServerTrailingMetadata();
    const auto found = trailers.find(kInvitationHeader);
    if (found == trailers.end()) return std::nullopt;
    return Invitation::Parse({found->second.data(), found->second.size()});
  }

  void OnFinished(bool /*ok*/) {
    absl::Status outcome = FromGrpc(outcome_);
    if (absl::IsUnavailable(outcome)) {
      Channel& channel = *call_.channel;
      channel.Drop(*connection_);
      outcome = ExplainUnavailable(outcome, channel.credentials_, !channel.server_name_.empty());
    } else if (absl::StartsWith(outcome.message(), kTooManyClients)) {
      call_.channel->Drop(*connection_);  // Only a new connection can find room.
    } else if (outcome.ok() && asks_for_invitation_) {
      connection_->pipes.Invite(ReadInvitation());
    }
    call_.status.Update(std::move(outcome));
    if (!replied_) call_.status.Update(NoReplyError());
  }

  Call& call_;
  size_t& in_flight_;
  const std::shared_ptr<Connection> connection_;
  const bool asks_for_invitation_ = connection_->pipes.awaits_invitation();
  grpc::ClientContext context_;
  const std::stop_callback<std::function<void()>> on_stop_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> streaming_;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> unary_;
  size_t sent_ = 0;
  bool replied_ = false;
  bool finishing_ = false;
  grpc::ByteBuffer reply_;
  grpc::Status outcome_;
  Event written_{*this, &Runner::WriteNext};
  Event read_{*this, &Runner::OnRead};
  Event answered_{*this, &Runner::OnAnswered};
  Event finished_{*this, &Runner::OnFinished};
};

GrpcTransport::GrpcTransport(absl::Time deadline, std::stop_token stop)
    : deadline_(deadline), stop_(std::move(stop)) {}

GrpcTransport::~GrpcTransport() = default;

void GrpcTransport::Start(Call& call) {
  runners_.push_back(std::make_unique<Runner>(call, queue_ ? *queue_ : queue_.emplace(), *this));
}

void GrpcTransport::Advance(absl::Time until) {
  void* tag = nullptr;
  bool ok = false;
  bool arrived = false;
  const auto time = absl::ToChronoTime(until);
  base::InsideLibrary(
      [&] { arrived = queue_->AsyncNext(&tag, &ok, time) == grpc::CompletionQueue::GOT_EVENT; });
  if (!arrived) return;
  --in_flight_;
  const auto& event = *static_cast<Runner::Event*>(tag);
  (event.runner.*event.handle)(ok);
}

void GrpcTransport::Cancel() {
  for (const std::unique_ptr<Runner>& runner : runners_) runner->Cancel();
}

}  // namespace tensorkeep::rpc
