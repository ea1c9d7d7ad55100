#include "client/push/writers.h"

#include <map>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "base/mutex.h"
#include "base/time.h"
#include "core/errors.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "rpc/retry.h"

namespace tensorkeep::client {
namespace {

constexpr absl::Duration kRenewalPeriod = absl::Seconds(3);

v1::StreamLease Message(StreamId stream) {
  v1::StreamLease lease;
  lease.set_stream(stream);
  return lease;
}

// A stream leased from the master, and renewed in the background for as long as this lives. So the
// stream of a client that has died is closed, and its half-delivered push holds no checkpoint up.
class StreamLease {
 public:
  static absl::StatusOr<std::unique_ptr<StreamLease>> Take(std::shared_ptr<rpc::Channel> master,
                                                           absl::Time deadline,
                                                           const std::stop_token& stop);
  StreamLease(std::shared_ptr<rpc::Channel> master, StreamId stream);

  StreamId stream() const { return stream_; }

  absl::Status Release(absl::Time deadline, const std::stop_token& stop);

 private:
  void Renew(const std::stop_token& stop) const;

  const std::shared_ptr<rpc::Channel> master_;
  const StreamId stream_;
  std::jthread renewer_;
};

absl::StatusOr<std::unique_ptr<StreamLease>> StreamLease::Take(std::shared_ptr<rpc::Channel> master,
                                                               absl::Time deadline,
                                                               const std::stop_token& stop) {
  const auto lease = rpc::CallWithRetries<v1::StreamLease>(master, proto::methods::kLeaseStream,
                                                           v1::Empty(), deadline, stop);
  TK_RETURN_IF_ERROR(WithContext(lease.status(), "cannot lease a stream from the master"));
  return std::make_unique<StreamLease>(std::move(master), lease->stream());
}

StreamLease::StreamLease(std::shared_ptr<rpc::Channel> master, StreamId stream)
    : master_(std::move(master)),
      stream_(stream),
      renewer_(base::Periodically(kRenewalPeriod, std::bind_front(&StreamLease::Renew, this))) {}

void StreamLease::Renew(const std::stop_token& stop) const {
  // A missed renewal is tried again, and the next push finds out if the lease has ended.
  rpc::CallUnary<v1::Empty>(master_, proto::methods::kRenewStream, Message(stream_),
                            absl::Now() + kRenewalPeriod, stop)
      .IgnoreError();
}

absl::Status StreamLease::Release(absl::Time deadline, const std::stop_token& stop) {
  return WithContext(
      rpc::CallWithRetries<v1::Empty>(master_, proto::methods::kReleaseStream, Message(stream_),
                                      deadline, stop)
          .status(),
      "cannot give the client's stream back to the master, so its lease will run out");
}

// Async mode: each push is the next of a stream.
class AsyncWriter final : public Writer {
 public:
  AsyncWriter(ShardSet& shards, std::shared_ptr<rpc::Channel> master)
      : shards_(shards), master_(std::move(master)) {}

  absl::StatusOr<bool> WasSent(const PushId& id) const override {
    const auto& position = std::get<StreamPosition>(id);
    const base::MutexLock lock(mutex_);
    const auto gap = undecided_.find(position.stream);
    if (gap == undecided_.end()) return false;
    if (position.sequence <= gap->second) return true;
    // If it went out, some shards would be two ahead, and the stream could not be closed.
    return absl::FailedPreconditionError(
        absl::StrCat("push ", position.sequence, " was not sent, because push ", gap->second,
                     " of its stream is undecided; send that again"));
  }

  absl::StatusOr<Version> Send(Delivery& push, const PushId& id, absl::Time deadline) override {
    return push.Attempt(id, deadline);
  }

  void NoteOutcome(const PushId& id, bool acknowledged) override {
    const auto& position = std::get<StreamPosition>(id);
    const base::MutexLock lock(mutex_);
    const auto gap = undecided_.find(position.stream);
    if (!acknowledged) {
      undecided_[position.stream] = position.sequence;
    } else if (gap != undecided_.end() && gap->second == position.sequence) {
      undecided_.erase(gap);
    }
  }

  absl::StatusOr<Version> SendNext(Delivery& push, bool /*again*/, absl::Time deadline) override {
    for (;; lease_.reset()) {
      if (!lease_) {
        TK_ASSIGN_OR_RETURN(lease_, StreamLease::Take(master_, deadline, shards_.stop()));
        next_sequence_ = 1;
      }
      absl::StatusOr<Version> version =
          push.Attempt(StreamPosition{lease_->stream(), next_sequence_}, deadline);
      if (version.ok()) ++next_sequence_;
      if (absl::IsFailedPrecondition(version.status())) lease_.reset();
      if (!IsRedirected(version.status())) return version;  // Or else the lease has ended.
    }
  }

  absl::Status Close(absl::Time deadline) override {
    if (!lease_) return absl::OkStatus();
    return std::exchange(lease_, nullptr)->Release(deadline, shards_.stop());
  }

 private:
  ShardSet& shards_;
  const std::shared_ptr<rpc::Channel> master_;
  std::unique_ptr<StreamLease> lease_;
  int64_t next_sequence_ = 1;

  mutable base::Mutex mutex_;
  std::map<StreamId, int64_t> undecided_ ABSL_GUARDED_BY(mutex_);  // Each stream's sequence.
};

// Sync mode: each push fills a slot, and one without an identity is a whole step.
class SyncWriter final : public Writer {
 public:
  explicit SyncWriter(ShardSet& shards) : shards_(shards) {}

  absl::StatusOr<bool> WasSent(const PushId& id) const override {
    const auto& slot = std::get<StepSlot>(id);
    const base::MutexLock lock(mutex_);
    return undecided_.contains({slot.step, slot.slot});
  }

  absl::StatusOr<Version> Send(Delivery& push, const PushId& id, absl::Time deadline) override {
    // A shard keeps one old version. No shard may finish this step, and so drop the inputs of the
    // one before, while another still needs that one computed.
    if (const Version step = std::get<StepSlot>(id).step; step > shards_.reached_by_all()) {
      TK_RETURN_IF_ERROR(shards_.AwaitVersion(step, deadline).status());
    }
    TK_ASSIGN_OR_RETURN(const Version version, push.Attempt(id, deadline));
    shards_.NoteReachedByAll(version);
    return version;
  }

  void NoteOutcome(const PushId& id, bool acknowledged) override {
    const auto& slot = std::get<StepSlot>(id);
    const base::MutexLock lock(mutex_);
    if (acknowledged) {
      // Every shard has ended the steps before this one.
      undecided_.erase(undecided_.begin(), undecided_.lower_bound({slot.step, 0}));
      undecided_.erase({slot.step, slot.slot});
    } else {
      undecided_.emplace(slot.step, slot.slot);
    }
  }

  absl::StatusOr<Version> SendNext(Delivery& push, bool again, absl::Time deadline) override {
    if (!again) step_.reset();
    if (!step_) {
      TK_ASSIGN_OR_RETURN(step_, shards_.AwaitVersion(0, deadline));
    }
    while (true) {
      absl::StatusOr<Version> version = Send(push, StepSlot{*step_}, deadline);
      if (!absl::IsAlreadyExists(version.status())) return version;
      version = shards_.AwaitVersion(*step_ + 1, deadline);
      TK_RETURN_IF_ERROR(WithContext(
          version.status(),
          absl::StrCat("another push has begun step ", *step_,
                       ", which ends once every shard has a push for each of its slots")));
      step_ = *version;
    }
  }

  absl::Status Close(absl::Time /*deadline*/) override { return absl::OkStatus(); }

 private:
  ShardSet& shards_;
  std::optional<Version> step_;  // That the push under way asks for.

  mutable base::Mutex mutex_;
  std::set<std::pair<Version, int32_t>> undecided_ ABSL_GUARDED_BY(mutex_);  // Step and slot.
};

}  // namespace

std::unique_ptr<Writer> Writer::ForMode(ShardSet& shards, std::shared_ptr<rpc::Channel> master) {
  if (shards.settings().mode == Mode::kSync) return std::make_unique<SyncWriter>(shards);
  return std::make_unique<AsyncWriter>(shards, std::move(master));
}

}  // namespace tensorkeep::client
