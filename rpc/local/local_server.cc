#include "rpc/local/local_server.h"

#include <absl/time/clock.h>
#include <poll.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "rpc/local/frames.h"
#include "rpc/local/handshake.h"
#include "rpc/server/descriptors.h"

namespace tensorkeep::rpc {
namespace {

constexpr size_t kMaxPipes = 1024;
// A client sends its greeting as it connects.
constexpr absl::Duration kGreetingTimeout = absl::Seconds(1);
// Anyone on the machine can connect, so few may be waited for at a time.
constexpr int kMaxAwaitedGreetings = 64;
// A client that stops in mid-request would keep what it has sent in the server's memory.
constexpr absl::Duration kMessageTimeout = absl::Seconds(15);

// Empty if the pipe closes or the time runs out first.
absl::StatusOr<std::optional<Frame>> AwaitFrame(SharedPipe& pipe, absl::Time until) {
  for (FrameReader reader;;) {
    TK_ASSIGN_OR_RETURN(std::optional<Frame> frame, reader.ReadSome(pipe));
    if (frame || pipe.closed() || absl::Now() >= until) return frame;
    const SharedPipe::Wait wait = {&pipe, SharedPipe::kData};
    SharedPipe::Await({&wait, 1}, until);
  }
}

class LocalCall final : public ServerCall {
 public:
  LocalCall(SharedPipe& pipe, absl::Duration timeout)
      : pipe_(pipe), expiry_(absl::Now() + timeout), deadline_(HandlerDeadline(expiry_)) {}

  std::optional<base::Bytes> Read() override {
    if (all_read_ || !broken_.ok()) return std::nullopt;
    broken_ = absl::UnavailableError("the call was cut short");  // Also if memory runs out.
    absl::StatusOr<std::optional<Frame>> frame =
        AwaitFrame(pipe_, std::min(expiry_, absl::Now() + kMessageTimeout));
    if (!frame.ok()) broken_ = frame.status();
    if (!frame.ok() || !*frame) return std::nullopt;
    broken_ = absl::OkStatus();
    all_read_ = (*frame)->kind != Frame::Kind::kMessage;
    return all_read_ ? std::nullopt : std::optional(std::move((*frame)->payload));
  }

  bool Write(const base::Bytes& message) override {
    WriteLast(message);
    return Flush() && !pipe_.closed();
  }

  void WriteLast(const base::Bytes& message) override {
    Frame{Frame::Kind::kMessage, message}.AppendTo(unsent_);
  }

  absl::Time deadline() const override { return deadline_; }
  bool abandoned() const override { return pipe_.CheckClosed() || absl::Now() >= expiry_; }

  // Returns whether the pipe is ready for another call.
  bool Finish(absl::Status status) {
    if (!broken_.ok()) status = broken_;
    Frame::Of(Frame::Kind::kEnd, static_cast<int64_t>(status.code()), std::string(status.message()))
        .AppendTo(unsent_);
    if (!Flush()) return false;
    while (Read()) {
    }
    return all_read_;
  }

 private:
  bool Flush() {
    const base::Bytes frames = std::exchange(unsent_, {});
    for (base::BytesReader rest(frames); !cut_off_ && !WriteSome(pipe_, rest);) {
      cut_off_ = pipe_.closed() || absl::Now() >= expiry_;
      const SharedPipe::Wait wait = {&pipe_, SharedPipe::kRoom};
      SharedPipe::Await({&wait, 1}, expiry_);
    }
    return !cut_off_;
  }

  SharedPipe& pipe_;
  const absl::Time expiry_;  // The caller's deadline.
  const absl::Time deadline_;
  base::Bytes unsent_;
  bool all_read_ = false;
  absl::Status broken_;   // Why no more can be read.
  bool cut_off_ = false;  // A frame was written in part, so no more can be written.
};

// Returns whether the pipe is ready for another call.
bool ServeCall(SharedPipe& pipe, const LocalServer::Handler& handler) {
  const std::optional<Frame> frame =
      AwaitFrame(pipe, absl::InfiniteFuture()).value_or(std::nullopt);
  if (!frame || frame->kind != Frame::Kind::kStart) return false;
  const auto start = frame->NumberAndText();
  if (!start.ok()) return false;
  LocalCall call(pipe, absl::Nanoseconds(start->first));
  return call.Finish(handler(start->second, call));
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalServer>> LocalServer::Start(Handler handler) {
  const Invitation invitation = Invitation::Make();
  TK_ASSIGN_OR_RETURN(Listener listener, Listener::OpenAbstract(invitation.SocketName()));
  std::unique_ptr<LocalServer> server(
      new LocalServer(invitation, std::move(listener), std::move(handler)));
  server->accepting_ =
      server->listener_.AcceptOnThread(std::bind_front(&LocalServer::Admit, server.get()));
  return server;
}

LocalServer::~LocalServer() {
  accepting_ = std::jthread();
  for (PipeThread& each : threads_) each.thread.request_stop();
}

void LocalServer::Admit(const Socket& client) {
  threads_.remove_if([](const PipeThread& each) { return each.ended.load(); });
  Socket own(DuplicateInto(DescriptorRange::kPipes, client));
  const auto awaited = std::ranges::count_if(threads_, [](auto& each) { return !each.greeted; });
  if (own.get() < 0 || threads_.size() >= kMaxPipes || awaited >= kMaxAwaitedGreetings) return;
  PipeThread& added = threads_.emplace_back();
  try {
    added.thread = std::jthread(
        [this, &added](const std::stop_token& stop, Socket socket) {
          Serve(std::move(socket), added.greeted, stop);
          added.ended = true;
        },
        std::move(own));
  } catch (const std::exception&) {  // The system has no more threads.
    threads_.pop_back();
  }
}

void LocalServer::Serve(Socket client, std::atomic<bool>& greeted,
                        const std::stop_token& stop) const try {
  if (!listener_.Await(client, POLLIN, absl::Now() + kGreetingTimeout)) return;
  const auto pipe = AcceptPipe(std::move(client), invitation_).value_or(nullptr);
  if (!pipe) return;
  greeted = true;
  const std::stop_callback on_stop(stop, [&] { pipe->Interrupt(); });
  while (!stop.stop_requested() && ServeCall(*pipe, handler_)) {
  }
} catch (const std::bad_alloc&) {
  return;  // It costs the client its pipe, and not the node its life.
}

}  // namespace tensorkeep::rpc
