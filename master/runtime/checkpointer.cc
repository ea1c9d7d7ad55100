#include "master/runtime/checkpointer.h"

#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>

#include <algorithm>

#include "base/system.h"
#include "base/text.h"
#include "base/time.h"
#include "checkpoint/store/convert.h"
#include "checkpoint/store/pruning.h"
#include "checkpoint/store/scrub.h"
#include "client/get_model.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "rpc/unary.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kCallTimeout = absl::Seconds(30);
// Writing has no natural bound. Heartbeats find a shard that dies or freezes meanwhile.
constexpr absl::Duration kSaveTimeout = absl::Hours(12);

// A shard that is frozen or cut off is about to be replaced.
bool MayPass(const absl::Status& error) {
  return absl::IsAborted(error) || absl::IsUnavailable(error) || absl::IsDeadlineExceeded(error);
}

v1::Cut Furthest(const std::vector<v1::Cut>& reached) {
  v1::Cut furthest;
  for (const v1::Cut& cut : reached) {
    furthest.set_version(std::max(furthest.version(), cut.version()));
    for (const auto& [stream, sequence] : cut.sequences()) {
      int64_t& highest = (*furthest.mutable_sequences())[stream];
      highest = std::max(highest, sequence);
    }
  }
  return furthest;
}

absl::StatusOr<v1::Cut> FreezeAll(client::ShardSet& shards, const v1::Round& round) {
  const absl::Time deadline = absl::Now() + kCallTimeout;
  TK_ASSIGN_OR_RETURN(const auto reached,
                      shards.AskAll<v1::Cut>(proto::methods::kBeginRound, round, deadline));
  v1::FreezeRequest request;
  *request.mutable_round() = round;
  *request.mutable_cut() = Furthest(reached);
  TK_ASSIGN_OR_RETURN(const auto frozen,
                      shards.AskAll<v1::Cut>(proto::methods::kFreeze, request, deadline));
  const auto [lowest, highest] = std::ranges::minmax_element(frozen, {}, &v1::Cut::version);
  if (lowest->version() == highest->version()) {
    return *std::ranges::max_element(frozen, {}, &v1::Cut::pending_slots);
  }
  return absl::AbortedError(absl::StrCat("the shards stopped at versions ", lowest->version(),
                                         " to ", highest->version()));
}

// A tensor that has been declared since this checkpoint of the present version.
absl::StatusOr<std::optional<std::string>> DeclaredSince(client::ShardSet& shards,
                                                         const checkpoint::Manifest& saved) {
  TK_ASSIGN_OR_RETURN(const std::vector<std::string> live,
                      client::ListTensors(shards, ReadAt::Latest(), absl::Now() + kCallTimeout));
  const auto added =
      std::ranges::find_if(live, [&](const std::string& name) { return !saved.IndexOf(name); });
  return added == live.end() ? std::nullopt : std::optional(*added);
}

// A table that has been dropped since this checkpoint of the present version.
absl::StatusOr<std::optional<std::string>> DroppedSince(client::ShardSet& shards,
                                                        const checkpoint::Manifest& saved) {
  TK_ASSIGN_OR_RETURN(const auto replies, shards.AskAll<v1::DescribeReply>(
                                              proto::methods::kDescribe, v1::DescribeRequest(),
                                              absl::Now() + kCallTimeout));
  for (const v1::DescribeReply& reply : replies) {
    for (const auto& [name, generation] : reply.generations()) {
      if (generation > GenerationIn(saved.generations, name)) return name;
    }
  }
  return std::nullopt;
}

absl::Status ChangedSinceSaved(const std::string& tensor, const char* how, Version version) {
  return absl::FailedPreconditionError(
      absl::StrCat(base::Quote(tensor), " was ", how, " after version ", version,
                   " was saved; push an update, even an empty one, to make a new version"));
}

absl::StatusOr<checkpoint::Manifest> SaveAll(client::ShardSet& shards, const v1::Round& round) {
  TK_ASSIGN_OR_RETURN(
      const auto replies,
      shards.AskAll<v1::ShardReport>(proto::methods::kSave, round, absl::Now() + kSaveTimeout));
  std::vector<checkpoint::ShardReport> reports;
  for (const v1::ShardReport& reply : replies) {
    TK_ASSIGN_OR_RETURN(reports.emplace_back(), checkpoint::FromProto(reply));
  }
  return checkpoint::AssembleManifest(shards.settings(), reports, absl::Now());
}

// A caller that has been told of an error must not find that a tag has moved.
absl::Status CheckStillWanted(const CheckpointRequest& request) {
  constexpr absl::Duration kTimeToCommit = absl::Milliseconds(50);
  if (absl::Now() + kTimeToCommit < request.deadline) return absl::OkStatus();
  return absl::CancelledError(
      "nothing was saved, as the checkpoint took longer than the client's timeout; raise that");
}

// The manifest, or the damage that is known without reading every block.
absl::StatusOr<checkpoint::Manifest> UndamagedManifest(const checkpoint::CheckpointStore& store,
                                                       Version version) {
  TK_ASSIGN_OR_RETURN(checkpoint::CheckpointInfo info, store.Describe(version));
  TK_RETURN_IF_ERROR(info.manifest.status());
  const checkpoint::CorruptNotes notes(store);
  TK_RETURN_IF_ERROR(checkpoint::ReadBack(
      store, *info.manifest, [&](const checkpoint::SavedFile& file) { return notes.Has(file); }));
  return std::move(info.manifest);
}

}  // namespace

Checkpointer::Checkpointer(ClusterService& cluster, checkpoint::CheckpointStore store,
                           CheckpointerOptions options)
    : cluster_(cluster), store_(std::move(store)), options_(std::move(options)), catalog_(store_) {}

std::vector<rpc::Method> Checkpointer::Methods() {
  const auto checkpoint = [this](const v1::CheckpointRequest& request,
                                 absl::Time deadline) -> absl::StatusOr<v1::CheckpointReply> {
    TK_RETURN_IF_ERROR(cluster_.AwaitAdmission(deadline, request.incarnation()));
    TK_ASSIGN_OR_RETURN(
        const TakenCheckpoint taken,
        Take({.tag = request.tag(), .move_tag = request.move_tag(), .deadline = deadline}));
    Warn(taken.mirrored);
    v1::CheckpointReply reply;
    reply.set_version(taken.manifest.version);
    return reply;
  };
  return {rpc::UnaryMethod<v1::CheckpointRequest>(proto::methods::kCheckpoint, checkpoint)};
}

absl::StatusOr<TakenCheckpoint> Checkpointer::Take(const CheckpointRequest& request) {
  if (!request.tag.empty()) TK_RETURN_IF_ERROR(checkpoint::ValidateTag(request.tag));
  if (std::unique_lock lock(turn_mutex_);
      base::Deadline(request.deadline).Wait(turn_ended_, lock, [&] { return !taking_; })) {
    taking_ = true;
  } else {
    return absl::DeadlineExceededError("an earlier checkpoint is still being taken");
  }
  const absl::Cleanup end_turn = [&] {
    const std::lock_guard lock(turn_mutex_);
    taking_ = false;
    turn_ended_.notify_all();
  };

  TK_ASSIGN_OR_RETURN(TakenCheckpoint taken, SaveAndMirror(request));
  if (const absl::Status damage = FindDamage(taken, request); !damage.ok()) {
    Warn(WithContext(damage, "saving the model again"));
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
    Warn(WithContext(read, absl::StrCat("version ", version, " is damaged")));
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
  Warn(WithContext(
      read, absl::StrCat("version ", taken.manifest.version, " is saved, but not read back")));
  return absl::OkStatus();
}

void Checkpointer::Warn(const absl::Status& error) const {
  if (!error.ok() && !absl::IsCancelled(error) && options_.on_warning) options_.on_warning(error);
}

// An interrupted job waits only for what ends a dead writer's push: the master's next sweep, or in
// async mode the end of its lease. The logs keep everything either way. The patience includes a
// pause after the last try, which is not taken.
absl::Duration Checkpointer::CutPatience(Mode mode) const {
  if (!options_.interrupted || !options_.interrupted()) return options_.cut_patience;
  return absl::Seconds(mode == Mode::kSync ? 8 : 24);
}

absl::StatusOr<TakenCheckpoint> Checkpointer::RunRounds(const CheckpointRequest& request) {
  absl::Duration tried_for;
  while (true) {
    TK_ASSIGN_OR_RETURN(const std::shared_ptr<client::ShardSet> shards,
                        cluster_.AwaitShards(request.deadline));
    const absl::Time started = absl::Now();
    absl::StatusOr<TakenCheckpoint> taken = RunRound(*shards, request);
    if (taken.ok()) return taken;
    if (shards->stop().stop_requested()) continue;  // A shard was lost, or the job is ending.
    if (!MayPass(taken.status())) return taken;

    // A failed cut held pushes back, so training gets at least as long to go on.
    const absl::Duration took = absl::Now() - started;
    tried_for += 2 * took;
    if (tried_for >= CutPatience(shards->settings().mode) || absl::Now() >= request.deadline) {
      if (!absl::IsAborted(taken.status())) return taken;
      return WithContext(taken.status(),
                         "no checkpoint was taken, because the shards do not have the same pushes; "
                         "a client has to send its undecided push again (in sync mode, any client "
                         "may push that slot)");
    }
    base::PauseFor(took, shards->stop());
  }
}

absl::StatusOr<TakenCheckpoint> Checkpointer::RunRound(client::ShardSet& shards,
                                                       const CheckpointRequest& request) {
  v1::Round round;
  round.set_number(base::RandomId());
  round.set_last(request.last);
  Undo undo;
  const auto freeze_and_save = [&]() -> absl::StatusOr<TakenCheckpoint> {
    absl::StatusOr<v1::Cut> frozen;
    cluster_.WithStreamsHeld([&] { frozen = FreezeAll(shards, round); });
    TK_RETURN_IF_ERROR(frozen.status());
    const Version version = frozen->version();
    TK_ASSIGN_OR_RETURN(const std::string stages,
                        options_.stages ? options_.stages(version) : std::string());
    if (request.on_frozen) request.on_frozen(version);
    TK_RETURN_IF_ERROR(CheckTag(version, request).status());
    TK_ASSIGN_OR_RETURN(const bool saved, IsSaved(shards, version, undo));
    TK_ASSIGN_OR_RETURN(TakenCheckpoint taken, saved
                                                   ? KeepSaved(shards, version, request)
                                                   : SaveNew(shards, round, stages, request, undo));
    taken.slots_pending = frozen->pending_slots() > 0;
    return taken;
  };
  absl::StatusOr<TakenCheckpoint> taken = freeze_and_save();
  round.set_committed(taken.ok() && !request.temporary);
  const absl::Status ended = EndRound(round);
  if (undo.version) catalog_.catalog().erase(*undo.version);
  if (taken.ok()) {
    Warn(WithContext(ended, absl::StrCat("version ", taken->manifest.version,
                                         " is saved, but a shard could not tidy up after it")));
    if (undo.set_aside) Warn(checkpoint::RemoveAll(store_.fs(), *undo.set_aside));
  } else if (ended.ok()) {
    // What a failed round wrote may be what fills the disk. The round's own error is the one to
    // tell.
    store_.RemoveUncommitted().IgnoreError();
    Warn(Revert(undo));
  }
  return taken;
}

// The other shards keep their version frozen until they hear of this, so it outwaits a lost one.
absl::Status Checkpointer::EndRound(const v1::Round& round) {
  const absl::Time give_up = absl::Now() + options_.cut_patience;
  while (true) {
    TK_ASSIGN_OR_RETURN(const std::shared_ptr<client::ShardSet> shards,
                        cluster_.AwaitShards(absl::Now() + kSaveTimeout));
    absl::Status ended =
        shards->AskAll<v1::Empty>(proto::methods::kEndRound, round, absl::Now() + kCallTimeout)
            .status();
    if (ended.ok()) return ended;
    if (shards->stop().stop_requested()) continue;
    // A round that failed is repeated whole.
    if (!round.committed() || !MayPass(ended) || absl::Now() >= give_up) return ended;
    base::PauseFor(absl::Milliseconds(100), shards->stop());
  }
}

absl::Status Checkpointer::Revert(const Undo& undo) {
  const std::lock_guard lock(removal_mutex_);
  if (undo.was_discarded) discarded_.insert(*undo.version);
  if (!undo.set_aside) return absl::OkStatus();
  TK_RETURN_IF_ERROR(store_.fs().Rename(*undo.set_aside, store_.VersionDir(*undo.version)));
  return store_.fs().Sync(store_.CheckpointsDir());
}

absl::StatusOr<std::vector<Version>> Checkpointer::CheckTag(Version version,
                                                            const CheckpointRequest& request) {
  if (request.tag.empty()) return std::vector<Version>();
  TK_RETURN_IF_ERROR(catalog_.Refresh());
  std::vector<Version> holders = checkpoint::TagHolders(catalog_.catalog(), request.tag);
  if (!request.move_tag)
    TK_RETURN_IF_ERROR(checkpoint::CheckTagIsFree(request.tag, holders, version));
  return holders;
}

absl::StatusOr<bool> Checkpointer::IsSaved(client::ShardSet& shards, Version version, Undo& undo) {
  undo.version = version;
  {
    // From here on nothing removes it.
    const std::lock_guard lock(removal_mutex_);
    undo.was_discarded = discarded_.erase(version) > 0;
  }
  TK_ASSIGN_OR_RETURN(const bool committed,
                      checkpoint::Exists(store_.fs(), store_.ManifestPath(version)));
  TK_ASSIGN_OR_RETURN(const bool lost, store_.IsLost(version));
  if (!committed && !lost) return false;
  TK_ASSIGN_OR_RETURN(undo.replaced, store_.ReadMarkers(version));
  const absl::StatusOr<checkpoint::Manifest> manifest =
      lost ? absl::DataLossError(store_.ManifestPath(version).string() + " is missing")
           : UndamagedManifest(store_, version);
  if (!absl::IsDataLoss(manifest.status())) {
    TK_RETURN_IF_ERROR(manifest.status());
    TK_ASSIGN_OR_RETURN(const auto declared, DeclaredSince(shards, *manifest));
    TK_ASSIGN_OR_RETURN(const bool pinned, store_.IsPinned(version));
    if (!declared || !manifest->tensors.empty() || !undo.replaced.tags.empty() || pinned)
      return true;
  }
  Warn(WithContext(manifest.status(), absl::StrCat("saving version ", version, " again")));
  TK_ASSIGN_OR_RETURN(undo.set_aside, store_.SetAside(version));
  return false;
}

// Declaring and dropping move no version. A job may end so if its logs have the change.
absl::StatusOr<bool> Checkpointer::LacksTensorChange(client::ShardSet& shards, Version version,
                                                     const CheckpointRequest& request) const {
  TK_ASSIGN_OR_RETURN(const checkpoint::Manifest saved, store_.ReadManifest(version));
  TK_ASSIGN_OR_RETURN(const auto declared, DeclaredSince(shards, saved));
  TK_ASSIGN_OR_RETURN(const auto dropped, DroppedSince(shards, saved));
  if (!declared && !dropped) return false;
  if (request.last && options_.incarnation != 0) return true;
  return declared ? ChangedSinceSaved(*declared, "declared", version)
                  : ChangedSinceSaved(*dropped, "dropped", version);
}

absl::StatusOr<TakenCheckpoint> Checkpointer::SaveNew(client::ShardSet& shards,
                                                      const v1::Round& round,
                                                      const std::string& stages,
                                                      const CheckpointRequest& request,
                                                      const Undo& undo) {
  TK_ASSIGN_OR_RETURN(checkpoint::Manifest manifest, SaveAll(shards, round));
  manifest.job = options_.job;
  manifest.keep = options_.keep;
  manifest.incarnation = options_.incarnation;
  manifest.stages = stages;
  manifest.job_id = options_.job_id;
  const Version version = manifest.version;
  TK_RETURN_IF_ERROR(CheckStillWanted(request));
  // A tool may have used the tag while the shards wrote.
  TK_ASSIGN_OR_RETURN(std::vector<Version> holders, CheckTag(version, request));
  std::vector<std::string> tags = undo.replaced.tags;
  if (!request.tag.empty()) tags.push_back(request.tag);
  const bool temporary =
      request.temporary && tags.empty() && (!undo.set_aside || undo.replaced.temporary);
  TK_RETURN_IF_ERROR(store_.Commit(manifest, temporary, tags));

  // The checkpoint stands now, and as the latest version it has won the tag.
  if (!request.tag.empty()) {
    holders.push_back(version);
    Warn(store_.PlaceTag(version, request.tag, holders));
  }
  absl::StatusOr<checkpoint::CheckpointPin> pin = store_.Pin(version);
  Warn(pin.status());
  return TakenCheckpoint{.manifest = std::move(manifest),
                         .pin = pin.ok() ? *std::move(pin) : nullptr};
}

absl::StatusOr<TakenCheckpoint> Checkpointer::KeepSaved(client::ShardSet& shards, Version version,
                                                        const CheckpointRequest& request) {
  TK_RETURN_IF_ERROR(CheckStillWanted(request));
  TakenCheckpoint taken{.is_new = false};
  TK_ASSIGN_OR_RETURN(taken.tensors_pending, LacksTensorChange(shards, version, request));
  TK_ASSIGN_OR_RETURN(const std::vector<Version> holders, CheckTag(version, request));
  const std::lock_guard lock(removal_mutex_);
  TK_ASSIGN_OR_RETURN(taken.pin, store_.Pin(version));
  TK_ASSIGN_OR_RETURN(taken.manifest, store_.ReadManifest(version));
  if (!request.tag.empty()) {
    TK_RETURN_IF_ERROR(store_.PlaceTag(version, request.tag, holders));
  } else if (!request.temporary) {
    TK_RETURN_IF_ERROR(store_.MakePermanent(version));
  }
  return taken;
}

absl::Status Checkpointer::Discard(Version version) {
  const std::lock_guard lock(removal_mutex_);
  discarded_.insert(version);
  return RemoveDiscarded();
}

absl::Status Checkpointer::Tidy() {
  {
    const std::lock_guard lock(removal_mutex_);
    TK_RETURN_IF_ERROR(RemoveDiscarded());
  }
  if (options_.keep == 0) return absl::OkStatus();
  TK_RETURN_IF_ERROR(catalog_.Refresh());
  return checkpoint::PruneCatalog(store_, catalog_.catalog(), options_.keep, stop_.get_token())
      .status();
}

absl::Status Checkpointer::RemoveDiscarded() {
  for (auto version = discarded_.begin(); version != discarded_.end();) {
    const absl::StatusOr<checkpoint::CheckpointInfo> info = store_.Describe(*version);
    if (!absl::IsNotFound(info.status())) TK_RETURN_IF_ERROR(info.status());
    bool settled = true;
    if (info.ok() && info->temporary) {
      TK_ASSIGN_OR_RETURN(settled, store_.Remove(*version));
    }
    version = settled ? discarded_.erase(version) : std::next(version);
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::master
