#include "ps/version_gate.h"

namespace tensorkeep::ps {

Version VersionGate::current() const {
  const std::lock_guard lock(mutex_);
  return version_;
}

absl::Status VersionGate::Await(Version version, const base::Deadline& deadline) const {
  std::unique_lock lock(mutex_);
  deadline.Wait(changed_, lock, [&] { return version_ >= version || stopped_; });
  if (version_ >= version) return absl::OkStatus();
  if (stopped_) return absl::UnavailableError("the shard is stopping");
  return absl::DeadlineExceededError(
      absl::StrCat("version ", version, " did not come in time: the shard is at version ", version_,
                   ". Check that the workers are pushing, or allow a longer timeout"));
}

absl::StatusOr<VersionGate::Hold> VersionGate::AwaitAndHold(Version version,
                                                            const base::Deadline& deadline) const {
  TK_RETURN_IF_ERROR(Await(version, deadline));
  return HoldCurrent();
}

VersionGate::Hold VersionGate::HoldCurrent() const {
  return Hold{std::shared_lock(weights_), current()};
}

void VersionGate::Stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  changed_.notify_all();
}

}  // namespace tensorkeep::ps
