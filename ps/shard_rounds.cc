// The part of Shard that freezes and saves it.
#include <absl/time/clock.h>

#include "ps/shard.h"

namespace tensorkeep::ps {
namespace {

absl::Status RoundOver() { return absl::AbortedError("the checkpoint round is over"); }

}  // namespace

absl::StatusOr<Cut> Shard::BeginRound(uint64_t round, bool last) {
  if (!store_) return absl::FailedPreconditionError("the job has no directory to save in");
  if (const uint64_t other = round_; other != round) EndRound(other);
  const std::lock_guard in_round(round_mutex_);
  if (frozen_cut_) return RoundOver();
  TK_RETURN_IF_ERROR(writer_->DiscardIfDamaged());
  saved_versions_->CloseRemoved();
  round_ = round;
  round_is_last_ = last;
  save_cancelled_ = false;

  const std::lock_guard lock(order_);
  fence_ = Fence{absl::Now() + Fence::kLifetime};
  queue_.LiftUntil(fence_->expiry);
  Cut reached{.version = gate_.current()};
  for (const auto& [id, mark] : streams_.Save().open) reached.sequences[id] = mark.sequence;
  return reached;
}

absl::StatusOr<Cut> Shard::Freeze(uint64_t round, Cut cut) {
  const std::lock_guard in_round(round_mutex_);
  if (round != round_) return RoundOver();
  if (frozen_cut_) return *frozen_cut_;

  std::unique_lock lock(order_);
  if (!fence_) return RoundOver();
  fence_->cut = std::move(cut);
  order_changed_.notify_all();
  // A push that finds the fence expired takes it down before it passes.
  const auto settled = [&] {
    if (!fence_) return true;
    return settings_.mode == Mode::kSync ? gate_.current() >= fence_->cut->version
                                         : streams_.HasReached(fence_->cut->sequences);
  };
  const bool reached =
      order_changed_.wait_until(lock, absl::ToChronoTime(fence_->expiry), settled) && fence_;
  fence_.reset();
  queue_.LiftUntil(absl::InfinitePast());
  order_changed_.notify_all();
  if (!reached) {
    return absl::AbortedError("a push that other shards have did not arrive here in time");
  }
  TK_ASSIGN_OR_RETURN(frozen_segment_, RollLog());
  if (round_is_last_ && ending_ == Ending::kNo) ending_ = Ending::kUnlessDropped;
  const Version version = gate_.current();
  saved_versions_->SetPending(version);
  checkpoint::ShardReport report{.shard = id_,
                                 .version = version,
                                 .streams = streams_.Save(),
                                 .generations = catalog_.generations()};
  // No increment says that a dropped table's rows have gone.
  const bool may_add = report.generations == saved_generations_;
  frozen_.emplace(catalog_.All(), std::move(report), *writer_, may_add, budget_,
                  memory_.max_copy_bytes());
  frozen_at_ = absl::Now();
  memory_.set_saving(true);
  return frozen_cut_.emplace(Cut{.version = version, .pending_slots = step_.pending_slots()});
}

absl::StatusOr<checkpoint::ShardReport> Shard::Save(uint64_t round) {
  const std::lock_guard in_round(round_mutex_);
  if (round != round_ || !frozen_cut_) return RoundOver();
  if (!report_) {
    report_ = frozen_->Save(
        *writer_, gate_, checkpoint::PartitionRange::OfShard(id_, shard_count()), save_cancelled_);
    if (report_->ok()) {
      (*report_)->files.log_segment = frozen_segment_;
      saved_generations_ = (*report_)->generations;
    }
    Thaw();
  }
  return *report_;
}

void Shard::ExpireFreeze(absl::Time now) {
  const std::unique_lock in_round(round_mutex_, std::try_to_lock);  // A save holds it.
  if (!in_round || !frozen_ || now < frozen_at_ + kFreezeLifetime) return;
  // The round stays open: if its version was saved before, it may yet be committed.
  report_ = RoundOver();
  Thaw();
  saved_versions_->SetPending(std::nullopt);
}

void Shard::EndRound(uint64_t round, bool committed) {
  if (!store_ || round != round_) return;
  save_cancelled_ = true;
  const std::lock_guard in_round(round_mutex_);
  if (round != round_) return;
  Thaw();
  frozen_cut_.reset();
  report_.reset();
  saved_versions_->SetPending(std::nullopt);
  const std::lock_guard lock(order_);
  if (ending_ == Ending::kUnlessDropped) ending_ = committed ? Ending::kForGood : Ending::kNo;
}

void Shard::Reopen() {
  EndRound(round_);
  const std::lock_guard lock(order_);
  ending_ = Ending::kNo;
}

void Shard::Thaw() {
  budget_.Lift();  // An update may be waiting for it, with `order_` held.
  const std::lock_guard lock(order_);
  frozen_.reset();
  memory_.set_saving(false);
  fence_.reset();
  order_changed_.notify_all();
}

void Shard::AwaitFence(const PushId& id, std::unique_lock<std::mutex>& order) {
  while (fence_ && !fence_->Admits(id)) {
    if (absl::Now() < fence_->expiry) {
      order_changed_.wait_until(order, absl::ToChronoTime(fence_->expiry));
    } else {
      fence_.reset();
    }
  }
}

void Shard::Stop() {
  stopped_ = true;
  gate_.Stop();
  EndRound(round_);
}

}  // namespace tensorkeep::ps
