#include "master/runtime/background_work.h"

#include <absl/time/clock.h>

#include <utility>

#include "checkpoint/store/tags.h"
#include "checkpoint/store/verify.h"
#include "core/errors.h"
#include "master/resume/stored_job.h"
#include "master/runtime/reconcile.h"
#include "master/state/tasks/early_stopping.h"
#include "tensorkeep/client.h"

namespace tensorkeep::master {
namespace {

// A read may have to wait for a shard to load. Heartbeats find one that never will.
constexpr absl::Duration kReadTimeout = absl::Hours(1);

Event ReconcileEvent(ClusterService& cluster, const std::optional<TaskPlan>& plan) {
  const absl::StatusOr<ShardPositions> positions = ReconcileShards(cluster);
  if (absl::IsDataLoss(positions.status())) {
    return event::LogLost{.cause = std::string(positions.status().message())};
  }
  if (!positions.ok())
    return event::ActionFailed{WithContext(positions.status(), "asking the shards")};
  if (!plan) return event::Reconciled{.version = positions->lowest, .shards = *positions};
  if (positions->lowest < plan->VersionAfter(0)) {
    return event::ActionFailed{absl::DataLossError(
        absl::StrCat("the run began at version ", plan->VersionAfter(0), ", but only version ",
                     positions->lowest, " is left; repeat the earlier run's command first"))};
  }
  return event::Reconciled{positions->lowest, plan->PositionAt(*positions)};
}

absl::StatusOr<std::unique_ptr<Client>> ConnectToOwnJob(const OwnAddress& master,
                                                        const std::stop_token& job_ended) {
  return Client::Connect(master.address, {.timeout = kReadTimeout,
                                          .connect_timeout = kReadTimeout,
                                          .stop = job_ended,
                                          .credentials = master.credentials});
}

Event CheckEvent(const OwnAddress& master, const ScoreTrial& trial,
                 const std::stop_token& job_ended) {
  const auto client = ConnectToOwnJob(master, job_ended);
  const absl::Status verdict = client.ok() ? CheckForDivergence(**client, trial) : client.status();
  return event::ModelChecked{
      IsDiverged(verdict) ? verdict : WithContext(verdict, "checking the trained model")};
}

Event DigestEvent(const OwnAddress& master, ReadAt at, const std::stop_token& job_ended) {
  const auto client = ConnectToOwnJob(master, job_ended);
  const absl::StatusOr<std::string> digest =
      client.ok() ? (*client)->ModelDigest(at) : client.status();
  if (digest.ok()) return event::DigestComputed{*digest};
  return event::ActionFailed{WithContext(digest.status(), "computing the model's digest")};
}

}  // namespace

BackgroundWork::BackgroundWork(SharedJobState& job, ClusterService& cluster,
                               std::optional<checkpoint::CheckpointStore> store,
                               const CheckpointerOptions& options)
    : job_(job), cluster_(cluster), store_(std::move(store)) {
  if (store_) checkpointer_.emplace(cluster, *store_, options);
}

std::vector<rpc::Method> BackgroundWork::Methods() {
  return checkpointer_ ? checkpointer_->Methods() : std::vector<rpc::Method>();
}

void BackgroundWork::TakeCheckpoint(const action::TakeCheckpoint& take) {
  saver_ = std::jthread([this, take] { job_.Post(Save(take)); });
}

absl::Status BackgroundWork::ReleaseCheckpoint(Version version) {
  {
    const base::MutexLock lock(mutex_);
    held_.erase(version);
  }
  return checkpointer_.value().Discard(version);
}

void BackgroundWork::TagBest(Version version) {
  tagger_ = std::jthread([this, version] { job_.Post(Tag(version)); });
}

void BackgroundWork::Reconcile(const std::optional<TaskPlan>& plan) {
  reconciler_ = std::jthread([this, plan] { job_.Post(ReconcileEvent(cluster_, plan)); });
}

void BackgroundWork::CheckModel(const OwnAddress& master, const ScoreTrial& trial) {
  reader_ = std::jthread([this, master, trial](const std::stop_token& job_ended) {
    job_.Post(CheckEvent(master, trial, job_ended));
  });
}

void BackgroundWork::ComputeDigest(const OwnAddress& master, ReadAt at) {
  reader_ = std::jthread([this, master, at](const std::stop_token& job_ended) {
    job_.Post(DigestEvent(master, at, job_ended));
  });
}

void BackgroundWork::Stop() {
  if (checkpointer_) checkpointer_->Stop();
  for (std::jthread* thread : {&reader_, &reconciler_, &saver_, &tagger_}) *thread = std::jthread();
  const base::MutexLock lock(mutex_);
  held_.clear();
}

Event BackgroundWork::Save(const action::TakeCheckpoint& take) {
  absl::StatusOr<TakenCheckpoint> taken = checkpointer_.value().Take(
      {.temporary = take.temporary,
       .last = take.last,
       .tag = take.early_stop ? kEarlyStopTag : "",
       .move_tag = true,
       .on_frozen = [this](Version version) { job_.Post(event::CheckpointFrozen{version}); }});
  if (!taken.ok()) {
    const absl::Status error = WithContext(taken.status(), "cannot take a checkpoint");
    // Finding the good versions reads them all, which must not hold up a job that is ending.
    const bool ended = job_.Read(&JobState::phase) == Phase::kEnded;
    return event::CheckpointFailed{ended || absl::IsAborted(error) || IsDiverged(error)
                                       ? error
                                       : checkpoint::WithGoodVersions(*store_, error)};
  }
  const Version version = taken->manifest.version;
  if (take.hold) {
    const base::MutexLock lock(mutex_);
    held_[version] = std::move(taken->pin);
  }
  return event::CheckpointCommitted{version, LoadTime(taken->manifest), taken->slots_pending,
                                    taken->mirrored, taken->tensors_pending};
}

Event BackgroundWork::Tag(Version best) {
  const absl::Status tagged = checkpoint::Tags(store_.value()).Tag(best, kBestTag, /*move=*/true);
  if (!tagged.ok()) return event::ActionFailed{WithContext(tagged, "tagging the best version")};
  if (const absl::Status copied = checkpointer_.value().MirrorTags(); !copied.ok()) {
    // While the job trains, its next checkpoint takes the tag along.
    if (job_.Read(&JobState::phase) > Phase::kTraining) return event::ActionFailed{copied};
    job_.Post(event::CheckpointWarned{copied});
  }
  return event::BestTagged{};
}

}  // namespace tensorkeep::master
