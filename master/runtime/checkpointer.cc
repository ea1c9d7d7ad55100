#include "master/runtime/checkpointer.h"

#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>

#include "base/time.h"
#include "checkpoint/store/pruning.h"
#include "checkpoint/store/scrub.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "rpc/unary.h"

namespace tensorkeep::master {

Checkpointer::Checkpointer(ClusterService& cluster, checkpoint::CheckpointStore store,
                           CheckpointerOptions options)
    : cluster_(cluster),
      store_(std::move(store)),
      options_(std::move(options)),
      discarded_(store_),
      catalog_(store_) {}

std::vector<rpc::Method> Checkpointer::Methods() {
  const auto checkpoint = [this](const v1::CheckpointRequest& request,
                                 absl::Time deadline) -> absl::StatusOr<v1::CheckpointReply> {
    TK_RETURN_IF_ERROR(cluster_.AwaitAdmission(deadline, request.incarnation()));
    TK_ASSIGN_OR_RETURN(
        const TakenCheckpoint taken,
        Take({.tag = request.tag(), .move_tag = request.move_tag(), .deadline = deadline}));
    if (options_.only_mirror_lasts) TK_RETURN_IF_ERROR(taken.mirrored);
    options_.Warn(taken.mirrored);
    v1::CheckpointReply reply;
    reply.set_version(taken.manifest.version);
    return reply;
  };
  return {rpc::UnaryMethod<v1::CheckpointRequest>(proto::methods::kCheckpoint, checkpoint)};
}

absl::StatusOr<TakenCheckpoint> Checkpointer::Take(const CheckpointRequest& request) {
  if (!request.tag.empty()) TK_RETURN_IF_ERROR(checkpoint::ValidateTag(request.tag));
  TK_RETURN_IF_ERROR(AwaitTurn(request.deadline));
  const absl::Cleanup end_turn = [this] { EndTurn(); };

  TK_ASSIGN_OR_RETURN(TakenCheckpoint taken, SaveAndMirror(request));
  if (const absl::Status damage = FindDamage(taken, request); !damage.ok()) {
    options_.Warn(WithContext(damage, "saving the model again"));
    CheckpointRequest again = request;
    again.move_tag = true;
    absl::StatusOr<TakenCheckpoint> healed = SaveAndMirror(again);
    if (!healed.ok()) {
      return absl::DataLossError(absl::StrCat(
          damage.message(), "; and saving the model again failed: ", healed.status().message()));
    }
    taken = *std::move(healed);
    TK_RETURN_IF_ERROR(FindDamage(taken, request));
  }
  // Pruning waits for the commit, so the newest good version is never at risk. If it fails, the
  // checkpoint still stands, and the job's end tries again and tells the user.
  Tidy().IgnoreError();
  WarnOfDamagedVersions();
  return taken;
}

absl::Status Checkpointer::BetweenRounds(absl::Time deadline, absl::FunctionRef<void()> work) {
  TK_RETURN_IF_ERROR(AwaitTurn(deadline));
  work();
  EndTurn();
  return absl::OkStatus();
}

absl::Status Checkpointer::MirrorTags() {
  if (options_.mirror == nullptr) return absl::OkStatus();
  TK_RETURN_IF_ERROR(AwaitTurn(absl::InfiniteFuture()));
  const absl::Cleanup end_turn = [this] { EndTurn(); };
  TK_RETURN_IF_ERROR(catalog_.Refresh());
  if (catalog_.catalog().empty()) return absl::OkStatus();
  const Version newest = catalog_.catalog().rbegin()->first;
  return WithContext(options_.mirror->Add(catalog_, newest, stop_.get_token()),
                     "the tags are not copied to --checkpoint-dir");
}

absl::Status Checkpointer::AwaitTurn(absl::Time deadline) {
  const base::MutexLock lock(turn_mutex_);
  const auto is_free = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_mutex_) { return !taking_; };
  if (!turn_ended_.Wait(turn_mutex_, deadline, is_free)) {
    return absl::DeadlineExceededError("an earlier checkpoint is still being taken");
  }
  taking_ = true;
  return absl::OkStatus();
}

void Checkpointer::EndTurn() {
  const base::MutexLock lock(turn_mutex_);
  taking_ = false;
  turn_ended_.NotifyAll();
}

// A shard that finds a corrupt file only leaves a note, and saves anew.
void Checkpointer::WarnOfDamagedVersions() {
  const checkpoint::CorruptNotes notes(store_);
  if (notes.empty() || !catalog_.Refresh().ok()) return;
  for (const auto& [version, entry] : catalog_.catalog()) {
    if (!entry.manifest || warned_of_.contains(version)) continue;
    const absl::Status read =
        checkpoint::ReadBack(store_, *entry.manifest,
                             [&](const checkpoint::SavedFile& file) { return notes.Has(file); });
    if (!absl::IsDataLoss(read)) continue;
    warned_of_.insert(version);
    options_.Warn(WithContext(read, absl::StrCat("version ", version, " is damaged")));
  }
}

absl::StatusOr<TakenCheckpoint> Checkpointer::SaveAndMirror(const CheckpointRequest& request) {
  TK_ASSIGN_OR_RETURN(TakenCheckpoint taken, RunRounds(request));
  const Version version = taken.manifest.version;
  if (options_.on_permanent && !request.temporary) options_.on_permanent(taken.manifest);
  if (options_.mirror != nullptr && !request.temporary) {
    const auto add = [&] { return options_.mirror->Add(catalog_, version, stop_.get_token()); };
    taken.mirrored = add();
    // No later copy will come by to mend the files that this one shares with earlier ones.
    if (taken.mirrored.ok() && request.last && !taken.manifest.full() &&
        absl::IsDataLoss(options_.mirror->ReadBack(version, stop_.get_token()))) {
      taken.mirrored = add();
    }
    taken.mirrored = WithContext(
        taken.mirrored,
        absl::StrCat("version ", version, " is saved, but not copied to --checkpoint-dir"));
  }
  return taken;
}

// After the last checkpoint the shards' memory is gone, and with it the chance to heal an old file.
absl::Status Checkpointer::FindDamage(const TakenCheckpoint& taken,
                                      const CheckpointRequest& request) const {
  const bool has_old_files = !taken.is_new || !taken.manifest.full();
  if (!(request.last && has_old_files) && !absl::IsDataLoss(taken.mirrored))
    return absl::OkStatus();
  absl::Status read = checkpoint::ReadBack(
      store_, taken.manifest, [](const checkpoint::SavedFile&) { return true; }, stop_.get_token());
  if (absl::IsDataLoss(read)) return read;
  options_.Warn(WithContext(
      read, absl::StrCat("version ", taken.manifest.version, " is saved, but not read back")));
  return absl::OkStatus();
}

// An interrupted job waits only for a dead client's push to be cleared up. The logs keep everything
// either way.
absl::Duration Checkpointer::CutTimeout() const {
  const bool interrupted = options_.interrupted && options_.interrupted();
  return interrupted ? cluster_.sweeper().time_to_clear_up() : options_.cut_timeout;
}

absl::StatusOr<TakenCheckpoint> Checkpointer::RunRounds(const CheckpointRequest& request) {
  absl::Duration tried_for;
  while (true) {
    TK_ASSIGN_OR_RETURN(const std::shared_ptr<client::ShardSet> shards,
                        cluster_.AwaitShards(request.deadline));
    const absl::Time started = absl::Now();
    absl::StatusOr<TakenCheckpoint> taken =
        RunRound({cluster_, store_, options_, catalog_, discarded_}, *shards, request);
    if (taken.ok()) return taken;
    if (shards->stop().stop_requested()) continue;  // A shard was lost, or the job is ending.
    if (!IsWorthRetrying(taken.status())) return taken;

    // A failed cut held pushes back, so training gets at least as long to go on.
    const absl::Duration took = absl::Now() - started;
    tried_for += 2 * took;
    if (tried_for >= CutTimeout() || absl::Now() >= request.deadline) {
      if (!absl::IsAborted(taken.status())) return taken;
      return WithContext(taken.status(),
                         "no checkpoint was taken, because the shards do not have the same pushes; "
                         "a client has to send its undecided push again (in sync mode, any client "
                         "may push that slot)");
    }
    base::PauseFor(took, shards->stop());
  }
}

absl::Status Checkpointer::Discard(Version version) {
  discarded_.Add(version);
  return discarded_.RemoveUnread();
}

absl::Status Checkpointer::Tidy() {
  TK_RETURN_IF_ERROR(discarded_.RemoveUnread());
  if (options_.keep == 0) return absl::OkStatus();
  TK_RETURN_IF_ERROR(catalog_.Refresh());
  return checkpoint::PruneCatalog(store_, catalog_.catalog(), options_.keep, stop_.get_token())
      .status();
}

}  // namespace tensorkeep::master
