#include "master/runtime/checkpoint_round.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/system.h"
#include "base/text.h"
#include "base/time.h"
#include "checkpoint/store/convert.h"
#include "checkpoint/store/scrub.h"
#include "checkpoint/store/tags.h"
#include "client/pull/get_model.h"
#include "client/shard_admin.h"
#include "proto/checkpoint.pb.h"
#include "proto/methods.h"
#include "proto/shard.pb.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kCallTimeout = absl::Seconds(30);
// Writing has no natural bound. Heartbeats find a shard that dies or freezes meanwhile.
constexpr absl::Duration kSaveTimeout = absl::Hours(12);

absl::StatusOr<v1::Cut> FreezeAll(client::ShardSet& shards, const v1::Round& round) {
  const absl::Time deadline = absl::Now() + kCallTimeout;
  TK_ASSIGN_OR_RETURN(const auto reached,
                      shards.AskAll<v1::Cut>(proto::methods::kBeginRound, round, deadline));
  v1::FreezeRequest request;
  *request.mutable_round() = round;
  *request.mutable_cut() = client::FurthestCut(reached);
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

class RoundAttempt {
 public:
  RoundAttempt(const RoundContext& context, client::ShardSet& shards,
               const CheckpointRequest& request)
      : cluster_(context.cluster),
        store_(context.store),
        options_(context.options),
        catalog_(context.catalog),
        discarded_(context.discarded),
        shards_(shards),
        request_(request) {
    round_.set_number(base::RandomId());
    round_.set_last(request.last);
  }

  absl::StatusOr<TakenCheckpoint> Run() {
    absl::StatusOr<TakenCheckpoint> taken = FreezeAndSave();
    round_.set_committed(taken.ok() && !request_.temporary);
    const absl::Status ended = End();
    if (undo_.version) catalog_.catalog().erase(*undo_.version);
    if (taken.ok()) {
      options_.Warn(
          WithContext(ended, absl::StrCat("version ", taken->manifest.version,
                                          " is saved, but a shard could not tidy up after it")));
      if (undo_.set_aside) options_.Warn(checkpoint::RemoveAll(store_.fs(), *undo_.set_aside));
    } else if (ended.ok()) {
      // What the round wrote may be what fills the disk. Its own error is the one to tell.
      store_.RemoveUncommitted().IgnoreError();
      options_.Warn(Revert());
    }
    discarded_.Spare(std::nullopt);
    return taken;
  }

 private:
  // What the round has changed before its commit, to be undone if it fails.
  struct Undo {
    std::optional<Version> version;
    // The version's earlier checkpoint, if the round is to replace it.
    std::optional<std::filesystem::path> set_aside;
    checkpoint::CheckpointInfo replaced;
  };

  absl::StatusOr<TakenCheckpoint> FreezeAndSave() {
    absl::StatusOr<v1::Cut> frozen;
    cluster_.WithStreamsHeld([&] { frozen = FreezeAll(shards_, round_); });
    TK_RETURN_IF_ERROR(frozen.status());
    const Version version = frozen->version();
    discarded_.Spare(version);
    TK_ASSIGN_OR_RETURN(const std::string stages,
                        options_.stages ? options_.stages(version) : std::string());
    if (request_.on_frozen) request_.on_frozen(version);
    TK_RETURN_IF_ERROR(CheckTag(version).status());
    TK_ASSIGN_OR_RETURN(const bool saved, IsSaved(version));
    TK_ASSIGN_OR_RETURN(TakenCheckpoint taken, saved ? KeepSaved(version) : SaveNew(stages));
    taken.slots_pending = frozen->pending_slots() > 0;
    return taken;
  }

  // The versions that have the request's tag, if `version` may take it.
  absl::StatusOr<std::vector<Version>> CheckTag(Version version) {
    if (request_.tag.empty()) return std::vector<Version>();
    TK_RETURN_IF_ERROR(catalog_.Refresh());
    std::vector<Version> holders = checkpoint::TagHolders(catalog_.catalog(), request_.tag);
    if (!request_.move_tag)
      TK_RETURN_IF_ERROR(checkpoint::CheckTagIsFree(request_.tag, holders, version));
    return holders;
  }

  // Whether the version has a checkpoint that can stand for the shards' state. Sets aside one that
  // is damaged, or empty and out of date.
  absl::StatusOr<bool> IsSaved(Version version) {
    undo_.version = version;
    TK_ASSIGN_OR_RETURN(const bool committed,
                        checkpoint::Exists(store_.fs(), store_.ManifestPath(version)));
    TK_ASSIGN_OR_RETURN(const bool lost, store_.IsLost(version));
    if (!committed && !lost) return false;
    TK_ASSIGN_OR_RETURN(undo_.replaced, store_.ReadMarkers(version));
    const absl::StatusOr<checkpoint::Manifest> manifest =
        lost ? absl::DataLossError(store_.ManifestPath(version).string() + " is missing")
             : UndamagedManifest(store_, version);
    if (!absl::IsDataLoss(manifest.status())) {
      TK_RETURN_IF_ERROR(manifest.status());
      TK_ASSIGN_OR_RETURN(const auto declared, DeclaredSince(shards_, *manifest));
      TK_ASSIGN_OR_RETURN(const bool pinned, store_.IsPinned(version));
      if (!declared || !manifest->tensors.empty() || !undo_.replaced.tags.empty() || pinned)
        return true;
    }
    options_.Warn(
        WithContext(manifest.status(), absl::StrCat("saving version ", version, " again")));
    TK_ASSIGN_OR_RETURN(undo_.set_aside, store_.SetAside(version));
    return false;
  }

  // Has the shards write the frozen version, and commits, tags and pins it.
  absl::StatusOr<TakenCheckpoint> SaveNew(const std::string& stages) {
    // A shard with a standby removes no earlier attempt: it may have been replaced by now.
    if (cluster_.Describe().has_standbys) {
      TK_RETURN_IF_ERROR(store_.Remove(undo_.version.value()).status());
    }
    TK_ASSIGN_OR_RETURN(checkpoint::Manifest manifest, SaveAll(shards_, round_));
    manifest.job = options_.job;
    manifest.keep = options_.keep;
    manifest.incarnation = options_.shards_keep_logs ? shards_.incarnation() : 0;
    manifest.stages = stages;
    manifest.job_id = options_.job_id;
    if (options_.amend) TK_RETURN_IF_ERROR(options_.amend(manifest));
    const Version version = manifest.version;
    TK_RETURN_IF_ERROR(CheckStillWanted(request_));
    // A tool may have used the tag while the shards wrote.
    TK_ASSIGN_OR_RETURN(std::vector<Version> holders, CheckTag(version));
    std::vector<std::string> tags = undo_.replaced.tags;
    if (!request_.tag.empty()) tags.push_back(request_.tag);
    const bool temporary =
        request_.temporary && tags.empty() && (!undo_.set_aside || undo_.replaced.temporary);
    TK_RETURN_IF_ERROR(store_.Commit(manifest, temporary, tags));

    // The checkpoint stands now, and as the latest version it has won the tag.
    if (!request_.tag.empty()) {
      holders.push_back(version);
      options_.Warn(checkpoint::Tags(store_).PlaceTag(version, request_.tag, holders));
    }
    absl::StatusOr<checkpoint::CheckpointPin> pin = store_.Pin(version);
    options_.Warn(pin.status());
    return TakenCheckpoint{.manifest = std::move(manifest),
                           .pin = pin.ok() ? *std::move(pin) : nullptr};
  }

  // Pins the checkpoint that the version has already, and marks it as the request asks.
  absl::StatusOr<TakenCheckpoint> KeepSaved(Version version) {
    TK_RETURN_IF_ERROR(CheckStillWanted(request_));
    TakenCheckpoint taken{.is_new = false};
    TK_ASSIGN_OR_RETURN(taken.tensors_pending, LacksTensorChange(version));
    TK_ASSIGN_OR_RETURN(const std::vector<Version> holders, CheckTag(version));
    TK_ASSIGN_OR_RETURN(taken.pin, store_.Pin(version));
    TK_ASSIGN_OR_RETURN(taken.manifest, store_.ReadManifest(version));
    if (!request_.tag.empty()) {
      TK_RETURN_IF_ERROR(checkpoint::Tags(store_).PlaceTag(version, request_.tag, holders));
    } else if (!request_.temporary) {
      TK_RETURN_IF_ERROR(store_.MakePermanent(version));
    }
    return taken;
  }

  // Declaring and dropping move no version. A job may end so if its logs have the change.
  absl::StatusOr<bool> LacksTensorChange(Version version) const {
    TK_ASSIGN_OR_RETURN(const checkpoint::Manifest saved, store_.ReadManifest(version));
    TK_ASSIGN_OR_RETURN(const auto declared, DeclaredSince(shards_, saved));
    TK_ASSIGN_OR_RETURN(const auto dropped, DroppedSince(shards_, saved));
    if (!declared && !dropped) return false;
    if (request_.last && options_.shards_keep_logs) return true;
    return declared ? ChangedSinceSaved(*declared, "declared", version)
                    : ChangedSinceSaved(*dropped, "dropped", version);
  }

  // The shards keep their version frozen until they hear of the end, so this outwaits a lost one.
  absl::Status End() {
    const absl::Time give_up = absl::Now() + options_.cut_timeout;
    while (true) {
      TK_ASSIGN_OR_RETURN(const std::shared_ptr<client::ShardSet> shards,
                          cluster_.AwaitShards(absl::Now() + kSaveTimeout));
      absl::Status ended =
          shards->AskAll<v1::Empty>(proto::methods::kEndRound, round_, absl::Now() + kCallTimeout)
              .status();
      if (ended.ok()) return ended;
      if (shards->stop().stop_requested()) continue;
      // A round that failed is repeated whole.
      if (!round_.committed() || !IsWorthRetrying(ended) || absl::Now() >= give_up) return ended;
      base::PauseFor(absl::Milliseconds(100), shards->stop());
    }
  }

  absl::Status Revert() {
    if (!undo_.set_aside) return absl::OkStatus();
    TK_RETURN_IF_ERROR(store_.fs().Rename(*undo_.set_aside, store_.VersionDir(*undo_.version)));
    return store_.fs().Sync(store_.CheckpointsDir());
  }

  ClusterService& cluster_;
  const checkpoint::CheckpointStore& store_;
  const CheckpointerOptions& options_;
  checkpoint::CatalogCache& catalog_;
  DiscardedCheckpoints& discarded_;
  client::ShardSet& shards_;
  const CheckpointRequest& request_;

  v1::Round round_;
  Undo undo_;
};

}  // namespace

absl::StatusOr<TakenCheckpoint> RunRound(const RoundContext& context, client::ShardSet& shards,
                                         const CheckpointRequest& request) {
  return RoundAttempt(context, shards, request).Run();
}

bool IsWorthRetrying(const absl::Status& error) {
  return absl::IsAborted(error) || absl::IsUnavailable(error) || absl::IsDeadlineExceeded(error);
}

}  // namespace tensorkeep::master
