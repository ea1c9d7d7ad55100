#include "ps/recovery/recovery.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <utility>

#include "checkpoint/log/incarnation.h"
#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/verify.h"
#include "core/cluster.h"
#include "ps/cache/cache_budget.h"
#include "ps/memory/process_memory.h"
#include "ps/recovery/loading.h"

namespace tensorkeep::ps {
namespace {

// A checkpoint of the shard's own incarnation.
struct Base {
  checkpoint::CheckpointStore store;
  Version version = 0;
  uint64_t segment = 0;
  checkpoint::CheckpointPin pin;
};

class Recovery {
 public:
  Recovery(const ShardServerOptions& options, std::atomic<Version>& version, const Machine& machine)
      : options_(options), version_(version), machine_(machine) {}

  absl::StatusOr<RecoveredShard> Run() {
    if (options_.job_dir.empty()) {
      TK_RETURN_IF_ERROR(Load());
      return RecoveredShard{std::nullopt, std::move(shard_), Describe()};
    }
    store_ =
        checkpoint::CheckpointStore(options_.job_dir, machine_.fs).ForReplica(options_.replica);
    const checkpoint::LogPlace place{*store_, options_.shard, options_.incarnation, machine_.boot};
    TK_ASSIGN_OR_RETURN(
        checkpoint::ShardLock lock,
        checkpoint::ShardLock::Take(place.store, options_.shard, machine_.lock_timeout));
    const bool logs = options_.durability != Durability::kNone;
    if (logs && !options_.new_log) TK_RETURN_IF_ERROR(OfLog(OpenLog(place)));
    TK_RETURN_IF_ERROR(ChooseBaseAndLoad(place.store));
    if (!logs) {
      TK_RETURN_IF_ERROR(checkpoint::RemoveAll(machine_.fs, place.Folder()));
      return RecoveredShard{std::move(lock), std::move(shard_), Describe()};
    }
    TK_ASSIGN_OR_RETURN(
        std::unique_ptr<checkpoint::UpdateLog> log,
        reader_ ? ReplayAndResume(*reader_, std::move(lock))
                : checkpoint::UpdateLog::Create(place, std::move(lock), options_.durability,
                                                first_segment(), shard_->version()));
    shard_->log().Keep(std::move(log), options_.log_limit);
    if (options_.standby_epoch == 0) shard_->log().AttachJournal();
    return RecoveredShard{std::nullopt, std::move(shard_), Describe()};
  }

 private:
  uint64_t first_segment() const { return base_ ? base_->segment : checkpoint::kFirstSegment; }
  bool OriginOnlyFills() const {
    return options_.restore &&
           options_.restore->kind == checkpoint::RestoreOptions::Kind::kWeightsOnly;
  }

  absl::Status OpenLog(const checkpoint::LogPlace& place) {
    TK_ASSIGN_OR_RETURN(checkpoint::LogReader reader, checkpoint::LogReader::Open(place));
    return reader_.emplace(std::move(reader)).CheckComplete();
  }

  // A master may commit a version that the predecessor saved, and prune the one that was chosen.
  absl::Status ChooseBaseAndLoad(const checkpoint::CheckpointStore& store) {
    for (;;) {
      TK_ASSIGN_OR_RETURN(const std::vector<Version> before, store.Versions());
      absl::Status status = ChooseBase(store);
      if (status.ok()) status = Load();
      if (status.ok()) return status;
      TK_ASSIGN_OR_RETURN(const std::vector<Version> after, store.Versions());
      if (after == before) return status;
    }
  }

  absl::Status ChooseBase(const checkpoint::CheckpointStore& store) {
    base_.reset();
    damage_ = absl::OkStatus();
    TK_RETURN_IF_ERROR(LookForBase(store));
    const auto reached = [&] {
      return reader_ ? reader_->CheckReaches(first_segment()) : absl::OkStatus();
    };
    if ((!damage_.ok() || !reached().ok()) && !options_.checkpoint_dir.empty()) {
      TK_RETURN_IF_ERROR(LookForBase(OpenDir(options_.checkpoint_dir)));
    }
    // Only the log can make up for a base that is damaged.
    if (!damage_.ok() && (!reader_ || !reached().ok()))
      return checkpoint::WithGoodVersions(store, damage_);
    return OfLog(reached());
  }

  // Takes the store's newest base, if that is newer than the one in hand.
  absl::Status LookForBase(const checkpoint::CheckpointStore& store) {
    std::optional<Base> found;
    const auto take = [&](const checkpoint::Manifest& manifest) {
      found = Base{store, manifest.version, checkpoint::SegmentAfter(manifest, options_.shard)};
      return false;
    };
    const auto note_damage = [&](Version version, const absl::Status& damage) {
      // One that is from before the incarnation is no concern of it.
      const bool before_origin =
          options_.restore && !OriginOnlyFills() && version <= options_.restore->version;
      if (options_.new_log || before_origin || !damage_.ok()) return;
      damage_ = damage;
      damaged_version_ = version;
    };
    TK_RETURN_IF_ERROR(checkpoint::ForEachBase(store, options_.incarnation, take, note_damage));
    if (!found || (base_ && found->version <= base_->version)) return absl::OkStatus();
    TK_ASSIGN_OR_RETURN(found->pin, store.Pin(found->version));
    if (found->version >= damaged_version_) damage_ = absl::OkStatus();
    base_ = std::move(found);
    return absl::OkStatus();
  }

  checkpoint::CheckpointStore OpenDir(const std::string& dir) const {
    if (dir.empty()) return checkpoint::CheckpointStore(options_.job_dir, machine_.fs);
    return checkpoint::OpenCheckpoints(dir, machine_.fs);
  }

  absl::Status Load() {
    if (!base_ && !options_.restore) return MakeShard();
    const checkpoint::CheckpointStore source =
        base_ ? base_->store : OpenDir(options_.restore->job_dir);
    const Version version = base_ ? base_->version : options_.restore->version;
    const absl::Status loaded = LoadFrom(source, version);
    if (loaded.ok() || LoadFromMirror(source, version)) return absl::OkStatus();
    return checkpoint::WithGoodVersions(
        source, WithContext(loaded, absl::StrCat("cannot restore version ", version)));
  }

  // Only the same checkpoint will do: after a rollback, version numbers repeat.
  bool LoadFromMirror(const checkpoint::CheckpointStore& source, Version version) {
    if (options_.checkpoint_dir.empty()) return false;
    const checkpoint::CheckpointStore mirror = OpenDir(options_.checkpoint_dir);
    const absl::StatusOr<checkpoint::Manifest> own = source.ReadManifest(version);
    const absl::StatusOr<checkpoint::Manifest> copy = mirror.ReadManifest(version);
    return own.ok() && copy.ok() && own->incarnation == copy->incarnation &&
           own->created == copy->created && LoadFrom(mirror, version).ok();
  }

  absl::Status LoadFrom(const checkpoint::CheckpointStore& source, Version version) {
    TK_RETURN_IF_ERROR(MakeShard());
    const std::optional<checkpoint::RestoreOptions>& origin = options_.restore;
    if (base_) TK_RETURN_IF_ERROR(RestoreBase(*shard_, source, version));
    if (base_ || options_.moved) {
      // It may have gone by now. A replayed declaration that needs it says so.
      if (origin && OriginOnlyFills()) {
        RestoreOrigin(*shard_, OpenDir(origin->job_dir), origin->version, origin->kind)
            .IgnoreError();
      }
    } else if (origin) {
      TK_RETURN_IF_ERROR(RestoreOrigin(*shard_, source, version, origin->kind));
    }
    version_ = shard_->version();
    loaded_ = absl::StrFormat("loaded %sversion %d from %s in %.2f s",
                              !base_ && OriginOnlyFills() ? "the weights of " : "", version,
                              source.job_dir().string(), Lap());
    return absl::OkStatus();
  }

  absl::Status MakeShard() {
    shard_.reset();  // First, so that its memory is not needed twice.
    shard_ = std::make_unique<Shard>(options_.shard, options_.settings, store_);
    Lap();
    if (options_.spill_dir.empty()) return absl::OkStatus();
    const uint64_t budget = options_.memory_budget;
    auto cache = CacheBudget::Open({{options_.spill_dir, budget, options_.on_spill_error},
                                    std::bind_front(MemoryUsedOf, budget),
                                    options_.cache_bytes});
    if (!cache.ok()) options_.on_spill_error(cache.status());
    TK_RETURN_IF_ERROR(cache.status());
    shard_->model().catalog().SpillBy(*std::move(cache));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<checkpoint::UpdateLog>> ReplayAndResume(
      checkpoint::LogReader& reader, checkpoint::ShardLock lock) {
    TK_RETURN_IF_ERROR(OfLog(reader.Seek(first_segment())));
    uint64_t records = 0;
    uint64_t bytes = 0;
    TK_RETURN_IF_ERROR(ReplayLog(reader, *shard_, [&](const checkpoint::LogEntry& entry) {
      ++records;
      bytes += entry.bytes;
      version_ = entry.version;
      return absl::OkStatus();
    }));
    replayed_ = absl::StrFormat(", then replayed %d record%s (%.1f MiB) up to version %d in %.2f s",
                                records, records == 1 ? "" : "s",
                                static_cast<double>(bytes) / (1 << 20), shard_->version(), Lap());
    // The log before the base may be dropped from now on, so no crash may take the base away.
    if (base_ && base_->store.job_dir() == options_.job_dir) {
      TK_RETURN_IF_ERROR(machine_.fs.Sync(base_->store.VersionDir(base_->version)));
    }
    return checkpoint::UpdateLog::Resume(reader, std::move(lock), options_.durability,
                                         first_segment());
  }

  // The seconds since the last call.
  double Lap() {
    const absl::Time now = absl::Now();
    return absl::ToDoubleSeconds(now - std::exchange(lap_start_, now));
  }

  std::string Describe() const {
    if (reader_) return loaded_ + replayed_;
    return loaded_ + (store_ && options_.durability != Durability::kNone ? ", with a new log"
                                                                         : ", with no log");
  }

  const ShardServerOptions& options_;
  std::atomic<Version>& version_;
  const Machine& machine_;

  std::optional<checkpoint::CheckpointStore> store_;
  std::optional<checkpoint::LogReader> reader_;  // If there is a log to replay.
  std::optional<Base> base_;
  absl::Status damage_;  // Of the newest manifest that may have been a newer base.
  Version damaged_version_ = 0;
  std::unique_ptr<Shard> shard_;

  absl::Time lap_start_;
  std::string loaded_ = "started empty";
  std::string replayed_;
};

}  // namespace

absl::StatusOr<RecoveredShard> RecoverShard(const ShardServerOptions& options,
                                            std::atomic<Version>& version, const Machine& machine) {
  const int32_t count = options.settings.shard_count;
  if (options.shard < 0 || options.shard >= count || count > kPartitionCount) {
    return absl::InvalidArgumentError(absl::StrCat("there is no shard ", options.shard, " of ",
                                                   count, "; a job has 1 to ", kPartitionCount));
  }
  return Recovery(options, version, machine).Run();
}

}  // namespace tensorkeep::ps
