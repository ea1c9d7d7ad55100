#include "rpc/server/raw_server.h"

#include <optional>
#include <system_error>
#include <utility>

#include "base/sanitizer.h"
#include "rpc/grpc_glue.h"

namespace tensorkeep::rpc {
namespace {

// Past this many calls at once, the answer is RESOURCE_EXHAUSTED.
constexpr size_t kMaxThreads = 4096;
// Idle threads up to this number are kept, rather than started again for the next burst.
constexpr int kMaxIdleThreads = 64;

// One call of any shape: on the wire each is a case of a call that streams both ways. It has one
// operation in flight at a time, and waits for it on a queue that no other call is using.
class GrpcCall final : public ServerCall {
 public:
  // Asks for the next call. `tag` comes out of `arrivals` once that is here, or will never be.
  GrpcCall(grpc::AsyncGenericService& service, grpc::CompletionQueue& queue,
           grpc::ServerCompletionQueue& arrivals, void* tag)
      : queue_(queue) {
    context_.AsyncNotifyWhenDone(&context_);
    service.RequestCall(&context_, &messages_, &queue, &arrivals, tag);
  }

  absl::Status Run(const RawServer::Handler& handler) {
    deadline_ = HandlerDeadline(absl::FromChrono(context_.deadline()));
    return handler(context_, *this);
  }

  // Returns once gRPC has no more use for the call, and its queue is empty.
  void Finish(const absl::Status& status) {
    if (last_reply_.Valid()) {
      messages_.WriteAndFinish(last_reply_, {}, ToGrpc(status), &messages_);
    } else {
      messages_.Finish(ToGrpc(status), &messages_);
    }
    AwaitOperation();
    while (!done_) TakeEvent(gpr_inf_future(GPR_CLOCK_REALTIME));
  }

  std::optional<base::Bytes> Read() override {
    grpc::ByteBuffer buffer;
    messages_.Read(&buffer, &messages_);
    if (!AwaitOperation()) return std::nullopt;
    return FromByteBuffer(buffer);
  }

  bool Write(const base::Bytes& message) override {
    messages_.Write(ToByteBuffer(message), &messages_);
    return AwaitOperation();
  }

  void WriteLast(const base::Bytes& message) override {
    grpc::ByteBuffer buffer = ToByteBuffer(message);
    last_reply_.Swap(&buffer);
  }

  absl::Time deadline() const override { return deadline_; }

  // Before Finish, only a cancellation makes a call done.
  bool abandoned() const override {
    if (!done_) TakeEvent(gpr_time_0(GPR_CLOCK_REALTIME));
    return done_;
  }

 private:
  // Returns whether the operation succeeded, if the event was its end.
  std::optional<bool> TakeEvent(gpr_timespec until) const {
    void* tag = nullptr;
    bool ok = false;
    bool arrived = false;
    base::InsideLibrary(
        [&] { arrived = queue_.AsyncNext(&tag, &ok, until) == grpc::CompletionQueue::GOT_EVENT; });
    if (!arrived) return std::nullopt;
    if (tag == &messages_) return ok;
    done_ = true;
    return std::nullopt;
  }

  bool AwaitOperation() {
    while (true) {
      if (const std::optional<bool> ok = TakeEvent(gpr_inf_future(GPR_CLOCK_REALTIME))) return *ok;
    }
  }

  grpc::CompletionQueue& queue_;
  grpc::GenericServerContext context_;                        // The tag of the call's end.
  grpc::GenericServerAsyncReaderWriter messages_{&context_};  // The tag of each operation.
  grpc::ByteBuffer last_reply_;
  absl::Time deadline_;
  mutable bool done_ = false;
};

}  // namespace

// Room for one call after another. Any idle thread may get a slot that another has offered.
struct RawServer::Slot {
  grpc::CompletionQueue queue;
  std::optional<GrpcCall> call;
};

absl::StatusOr<std::unique_ptr<RawServer>> RawServer::Start(
    grpc::ServerBuilder& builder, std::shared_ptr<grpc::ServerCredentials> security,
    Handler handler) {
  std::unique_ptr<RawServer> server(new RawServer(std::move(handler)));
  builder.RegisterAsyncGenericService(&server->service_);
  server->arrivals_ = builder.AddCompletionQueue();
  TK_RETURN_IF_ERROR(server->server_.Start(builder, std::move(security)));
  const base::MutexLock lock(server->mutex_);
  if (!server->AddThread()) return absl::ResourceExhaustedError("cannot start a server's thread");
  return server;
}

RawServer::~RawServer() {
  {
    // gRPC may never give back a slot that is offered while it shuts down.
    const base::MutexLock lock(mutex_);
    stopping_ = true;
  }
  server_.Stop();
  std::jthread last;  // Joined after the lock is released.
  const base::MutexLock lock(mutex_);
  retired_.Wait(mutex_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return threads_.empty(); });
  last = std::move(last_retired_);
  if (arrivals_) arrivals_->Shutdown();
}

bool RawServer::AddThread() {
  if (threads_.size() >= kMaxThreads) return false;
  const auto thread = threads_.emplace(threads_.end());
  try {
    *thread = std::jthread([this, thread] {
      Work();
      Retire(thread);
    });
  } catch (const std::exception&) {
    threads_.erase(thread);
    return false;
  }
  return true;
}

void RawServer::Work() {
  for (auto slot = std::make_unique<Slot>(); Offer(std::move(slot));) {
    void* tag = nullptr;
    bool arrived = false;
    base::InsideLibrary([&] { arrivals_->Next(&tag, &arrived); });
    const bool relieved = LeaveIdle();
    slot.reset(static_cast<Slot*>(tag));
    if (!arrived) return;  // The server has stopped.
    GrpcCall& call = *slot->call;
    call.Finish(relieved ? call.Run(handler_)
                         : absl::ResourceExhaustedError("the server has too many calls at once"));
    base::InsideLibrary([&] { slot->call.reset(); });
  }
}

bool RawServer::Offer(std::unique_ptr<Slot> slot) {
  const base::MutexLock lock(mutex_);
  if (stopping_ || idle_ >= kMaxIdleThreads) return false;
  ++idle_;
  Slot* const lent = slot.release();
  base::InsideLibrary([&] { lent->call.emplace(service_, lent->queue, *arrivals_, lent); });
  return true;
}

bool RawServer::LeaveIdle() {
  const base::MutexLock lock(mutex_);
  return --idle_ > 0 || stopping_ || AddThread();
}

void RawServer::Retire(Threads::iterator thread) {
  std::jthread previous;  // Joined after the lock is released.
  const base::MutexLock lock(mutex_);
  previous = std::exchange(last_retired_, std::move(*thread));
  threads_.erase(thread);
  retired_.NotifyAll();
}

}  // namespace tensorkeep::rpc
