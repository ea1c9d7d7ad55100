#include "rpc/local/local_transport.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "rpc/connection.h"
#include "rpc/local/frames.h"

namespace tensorkeep::rpc {
namespace {

base::Bytes FramesOf(const Call& call, absl::Time deadline) {
  base::Bytes frames;
  Frame::Of(Frame::Kind::kStart, absl::ToInt64Nanoseconds(deadline - absl::Now()), call.method)
      .AppendTo(frames);
  for (const base::Bytes& request : call.requests) {
    Frame{Frame::Kind::kMessage, request}.AppendTo(frames);
  }
  Frame{Frame::Kind::kEnd}.AppendTo(frames);
  return frames;
}

}  // namespace

// Drives one call. Destroying it before the call's end closes the pipe, which cancels the call.
class LocalTransport::Runner {
 public:
  Runner(Call& call, std::shared_ptr<Connection> connection, std::unique_ptr<SharedPipe> pipe,
         const LocalTransport& transport)
      : call_(call),
        transport_(transport),
        connection_(std::move(connection)),
        pipe_(std::move(pipe)),
        frames_(FramesOf(call, transport.deadline_)),
        on_stop_(std::in_place, transport.stop_, [this] { pipe_->Interrupt(); }) {}

  Call& call() const { return call_; }

  SharedPipe::Wait wait() const {
    const bool all_sent = unsent_.remaining() == 0;
    return {pipe_.get(),
            static_cast<uint8_t>(SharedPipe::kData | (all_sent ? 0 : SharedPipe::kRoom))};
  }

  // Does what needs no waiting. True once the call has ended, or has gone to the fallback.
  bool Advance() {
    const bool was_closed = pipe_->closed();
    WriteSome(*pipe_, unsent_);
    const absl::StatusOr<bool> ended = ReadReplies();
    call_.status.Update(ended.status());
    if (ended.value_or(true)) return true;
    // A server hangs up at the deadline too, and the transport has the better words for that.
    if (!was_closed || transport_.stop_.stop_requested() || absl::Now() >= transport_.deadline_) {
      return false;
    }
    if (pipe_->read_by_other_end() == written_before_) {
      connection_->pipes.Pause();
      transport_.fallback_.Start(call_);
    } else {
      call_.channel->Drop(*connection_);
      call_.status = absl::UnavailableError("the server has closed the connection");
    }
    return true;
  }

 private:
  // True once the server has ended the call.
  absl::StatusOr<bool> ReadReplies() {
    while (true) {
      TK_ASSIGN_OR_RETURN(std::optional<Frame> frame, reader_.ReadSome(*pipe_));
      if (!frame) return false;
      if (frame->kind != Frame::Kind::kMessage) {
        TK_RETURN_IF_ERROR(Finish(*frame));
        return true;
      }
      replied_ = true;
      TK_RETURN_IF_ERROR(call_.on_reply(std::move(frame->payload)));
      if (absl::Now() >= transport_.deadline_) return false;
    }
  }

  absl::Status Finish(const Frame& end) {
    TK_ASSIGN_OR_RETURN(const auto outcome, end.NumberAndText());
    const absl::Status status(static_cast<absl::StatusCode>(outcome.first), outcome.second);
    on_stop_.reset();
    if (absl::IsUnavailable(status)) {
      call_.channel->Drop(*connection_);
    } else if (unsent_.remaining() == 0 && !transport_.stop_.stop_requested()) {
      connection_->pipes.GiveBack(std::move(pipe_));
    }
    return status.ok() && !replied_ ? NoReplyError() : status;
  }

  Call& call_;
  const LocalTransport& transport_;
  const std::shared_ptr<Connection> connection_;
  std::unique_ptr<SharedPipe> pipe_;
  const uint64_t written_before_ = pipe_->written();
  const base::Bytes frames_;
  base::BytesReader unsent_{frames_};
  FrameReader reader_;
  bool replied_ = false;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

LocalTransport::LocalTransport(absl::Time deadline, std::stop_token stop, Transport& fallback)
    : deadline_(deadline), stop_(std::move(stop)), fallback_(fallback) {}

LocalTransport::~LocalTransport() = default;

void LocalTransport::Start(Call& call) {
  std::shared_ptr<Connection> connection = call.channel->Connect();
  std::unique_ptr<SharedPipe> pipe = connection->pipes.Take();
  if (!pipe) return fallback_.Start(call);
  runners_.push_back(std::make_unique<Runner>(call, std::move(connection), std::move(pipe), *this));
}

void LocalTransport::Advance(absl::Time until) {
  if (stop_.stop_requested()) return Cancel();
  if (absl::Now() >= deadline_) return EndAll(absl::DeadlineExceededError("Deadline Exceeded"));
  std::erase_if(runners_, [](const std::unique_ptr<Runner>& runner) { return runner->Advance(); });
  std::vector<SharedPipe::Wait> waits;
  waits.reserve(runners_.size());
  for (const std::unique_ptr<Runner>& runner : runners_) waits.push_back(runner->wait());
  if (busy()) SharedPipe::Await(waits, std::min(until, deadline_));
}

void LocalTransport::Cancel() { EndAll(absl::CancelledError("CANCELLED")); }

void LocalTransport::EndAll(const absl::Status& status) {
  for (const std::unique_ptr<Runner>& runner : runners_) runner->call().status = status;
  runners_.clear();
}

}  // namespace tensorkeep::rpc
