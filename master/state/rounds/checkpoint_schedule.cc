#include "master/state/rounds/checkpoint_schedule.h"

#include <algorithm>
#include <utility>

namespace tensorkeep::master {
namespace {

// A suggestion that was on its way when a checkpoint ended is out of date.
constexpr absl::Duration kDeafAfterSuccess = absl::Milliseconds(200);
constexpr absl::Duration kDeafAfterFailure = absl::Seconds(10);

Version NextMultiple(int64_t interval, Version after) {
  return interval == 0 ? kNever : (after / interval + 1) * interval;
}

}  // namespace

CheckpointSchedule::CheckpointSchedule(const CheckpointPolicy& policy, Version saved,
                                       Version version, bool evaluate_it)
    : policy_(policy),
      next_save_(std::max(NextMultiple(policy.every, saved), version)),
      next_evaluation_(evaluate_it ? version : NextMultiple(policy.eval_every, version)),
      saved_(saved) {}

void CheckpointSchedule::Suggest() {
  if (!(round_ && round_->permanent) && deaf_for_ <= absl::ZeroDuration()) Demand();
}

void CheckpointSchedule::Begin(Round round) {
  round_ = round;
  if (round.permanent) demanded_ = false;
}

Version CheckpointSchedule::barrier() const { return std::min(next_save_, next_evaluation_); }

void CheckpointSchedule::Pass(absl::Duration elapsed, Version earliest) {
  // The period runs from the end of a save, so that slow saves do not follow one another at once.
  if (round_ && round_->permanent) return;
  unsaved_for_ += elapsed;
  deaf_for_ -= elapsed;
  if (policy_.period > absl::ZeroDuration() && unsaved_for_ >= policy_.period) {
    next_save_ = std::min(next_save_, std::max(earliest, saved_ + 1));
  }
}

std::optional<Round> CheckpointSchedule::Due(Version version) const {
  if (round_ || !Wants(version)) return std::nullopt;
  const bool evaluated = version >= next_evaluation_;
  return Round{
      .permanent = demanded_ || version >= next_save_ || (evaluated && policy_.keep_evaluated),
      .evaluated = evaluated};
}

// A round that loses a shard freezes again, perhaps at a later version.
void CheckpointSchedule::Frozen(Version version) {
  if (!round_) return;
  frozen_ = true;
  if (round_->permanent) next_save_ = NextMultiple(policy_.every, version);
  if (round_->evaluated) next_evaluation_ = NextMultiple(policy_.eval_every, version);
}

Round CheckpointSchedule::End(Version version) {
  Frozen(version);
  frozen_ = false;
  if (round_.value().permanent) {
    saved_ = version;
    unsaved_for_ = absl::ZeroDuration();
    deaf_for_ = kDeafAfterSuccess;
  }
  return *std::exchange(round_, std::nullopt);
}

void CheckpointSchedule::Abandon(Version version) {
  const Version saved = saved_;
  End(version);
  saved_ = saved;
  deaf_for_ = kDeafAfterFailure;
}

}  // namespace tensorkeep::master
