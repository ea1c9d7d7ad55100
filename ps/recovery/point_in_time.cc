#include "ps/recovery/point_in_time.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "checkpoint/log/incarnation.h"
#include "checkpoint/log/replicas.h"
#include "checkpoint/mirror/mirror.h"
#include "checkpoint/tools/copy.h"
#include "core/cluster.h"
#include "ps/recovery/loading.h"
#include "ps/recovery/replay.h"

namespace tensorkeep::ps {
namespace {

// A state that all logs go on from.
struct StartingPoint {
  Version version = 0;
  std::optional<checkpoint::Manifest> base;  // Empty: the incarnation's origin.

  uint64_t segment(int32_t shard) const {
    return base ? checkpoint::SegmentAfter(*base, shard) : checkpoint::kFirstSegment;
  }
};

// A job's logs, as they were at one moment.
struct JobHistory {
  StepRange steps() const { return {starts.back().version, last}; }
  checkpoint::CheckpointStore OriginStore(const checkpoint::RestoreOptions& origin) const {
    return origin.job_dir.empty() ? store : checkpoint::OpenCheckpoints(origin.job_dir, store.fs());
  }

  checkpoint::CheckpointStore store;
  checkpoint::Incarnation incarnation;
  std::vector<checkpoint::LogReader> logs;  // By shard.
  std::vector<StartingPoint> starts;        // Newest first. Never empty.
  Version last = std::numeric_limits<Version>::max();
};

absl::StatusOr<checkpoint::Incarnation> ReadLoggedIncarnation(
    const checkpoint::CheckpointStore& store) {
  TK_ASSIGN_OR_RETURN(std::optional<checkpoint::Incarnation> incarnation,
                      checkpoint::ReadIncarnation(store));
  if (!incarnation) return absl::NotFoundError(store.job_dir().string() + " has no log");
  if (incarnation->settings.mode == Mode::kAsync) {
    return absl::NotFoundError(
        "in async mode only a checkpoint is a version, as shards take pushes in different orders");
  }
  if (incarnation->durability == Durability::kNone) {
    return absl::NotFoundError("the job keeps no log, since it runs with --durability none");
  }
  return *std::move(incarnation);
}

absl::Status FindStarts(JobHistory& history) {
  const auto add_if_reached = [&](StartingPoint start) {
    const auto reaches = [&](const checkpoint::LogReader& log) {
      return log.CheckReaches(start.segment(log.place().shard)).ok();
    };
    // A running job may have taken this checkpoint since its logs were looked at.
    if (start.version > history.last || !std::ranges::all_of(history.logs, reaches)) {
      return history.starts.empty();
    }
    history.starts.push_back(std::move(start));
    return true;
  };
  const checkpoint::Incarnation& incarnation = history.incarnation;
  TK_RETURN_IF_ERROR(
      checkpoint::ForEachBase(history.store, incarnation.id, [&](const checkpoint::Manifest& base) {
        return add_if_reached({base.version, base});
      }));
  bool origin_exists = true;
  if (const auto& origin = incarnation.origin; origin && !incarnation.move) {
    origin_exists = history.OriginStore(*origin).ReadManifest(origin->version).ok();
  }
  if (origin_exists) {
    add_if_reached({incarnation.move ? incarnation.move->version : incarnation.first_version()});
  }
  if (!history.starts.empty()) return absl::OkStatus();
  return absl::NotFoundError("the log does not reach back to any checkpoint");
}

absl::Status UselessLog(const absl::Status& damage) {
  return absl::NotFoundError(absl::StrCat("the log is of no use: ", damage.message()));
}

absl::StatusOr<JobHistory> OpenHistory(const checkpoint::CheckpointStore& store) {
  JobHistory history{store};
  TK_ASSIGN_OR_RETURN(history.incarnation, ReadLoggedIncarnation(store));
  const auto replicas = checkpoint::ReadReplicas(store, history.incarnation);
  if (absl::IsDataLoss(replicas.status())) return UselessLog(replicas.status());
  TK_RETURN_IF_ERROR(replicas.status());
  for (int32_t shard = 0; shard < history.incarnation.settings.shard_count; ++shard) {
    const checkpoint::CheckpointStore primary = store.ForReplica((*replicas)[shard].primary);
    absl::StatusOr<checkpoint::LogReader> log =
        checkpoint::LogReader::Open({primary, shard, history.incarnation.id});
    const absl::StatusOr<Version> last = log.ok() ? log->LastVersion() : log.status();
    if (absl::IsDataLoss(last.status())) return UselessLog(last.status());
    TK_RETURN_IF_ERROR(last.status());
    history.last = std::min(history.last, *last);
    history.logs.push_back(*std::move(log));
  }
  TK_RETURN_IF_ERROR(FindStarts(history));
  return history;
}

absl::Status CheckWithin(StepRange steps, Version version) {
  if (steps.first <= version && version <= steps.last) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("the log reaches versions ", steps.first, " to ",
                                          steps.last, ", and not ", version));
}

// Brings each shard in turn to one version, and saves it.
class StepRebuilder {
 public:
  StepRebuilder(JobHistory& history, Version version, const checkpoint::ReadProgress& progress)
      : history_(history),
        version_(version),
        start_(*std::ranges::find_if(
            history.starts, [&](const StartingPoint& start) { return start.version <= version; })),
        progress_(progress) {}

  // Returns the manifest to commit.
  absl::StatusOr<checkpoint::Manifest> SaveInto(const checkpoint::CheckpointStore& target,
                                                int32_t shard_count) {
    if (shard_count == settings().shard_count) return SaveShards(target);
    // Among the shards' own folders, which are removed before the commit.
    const checkpoint::CheckpointStore scratch(target.WorkDir(0).parent_path() / "replayed",
                                              target.fs());
    TK_RETURN_IF_ERROR(checkpoint::RemoveAll(scratch.fs(), scratch.job_dir()));
    TK_ASSIGN_OR_RETURN(const checkpoint::Manifest replayed, SaveShards(scratch));
    TK_RETURN_IF_ERROR(scratch.Commit(replayed));
    return checkpoint::CopyShards(scratch, version_, target, shard_count,
                                  [&](uint64_t, uint64_t) { return Report().ok(); });
  }

 private:
  const ClusterSettings& settings() const { return history_.incarnation.settings; }
  uint64_t steps_per_shard() const { return version_ - start_.version; }

  absl::Status Report() const {
    const uint64_t total = steps_per_shard() * settings().shard_count;
    return !progress_ || progress_(steps_done_, total) ? absl::OkStatus()
                                                       : absl::CancelledError("interrupted");
  }

  absl::StatusOr<checkpoint::Manifest> SaveShards(const checkpoint::CheckpointStore& target) {
    checkpoint::CheckpointPin pin;
    const std::optional<checkpoint::RestoreOptions> origin = history_.incarnation.origin_to_load();
    if (start_.base) {
      TK_ASSIGN_OR_RETURN(pin, history_.store.Pin(start_.version));
    } else if (origin && !history_.incarnation.move) {
      TK_ASSIGN_OR_RETURN(pin, history_.OriginStore(*origin).Pin(origin->version));
    }
    std::vector<checkpoint::ShardReport> reports;
    for (checkpoint::LogReader& log : history_.logs) {
      Shard shard(log.place().shard, settings(), target);
      TK_RETURN_IF_ERROR(Load(shard));
      TK_RETURN_IF_ERROR(Replay(log, shard));
      TK_ASSIGN_OR_RETURN(reports.emplace_back(), Save(shard));
      TK_RETURN_IF_ERROR(Report());
    }
    TK_ASSIGN_OR_RETURN(checkpoint::Manifest manifest,
                        checkpoint::AssembleManifest(settings(), reports, absl::Now()));
    manifest.job = history_.incarnation.job;
    manifest.keep = history_.incarnation.keep;
    TK_ASSIGN_OR_RETURN(manifest.stages, RecordOrNothing(history_.store.StagesPath()));
    TK_ASSIGN_OR_RETURN(manifest.feed, RecordOrNothing(history_.store.FeedPath()));
    return manifest;
  }

  absl::StatusOr<std::string> RecordOrNothing(const std::filesystem::path& path) const {
    absl::StatusOr<std::string> text = checkpoint::ReadFile(history_.store.fs(), path);
    return absl::IsNotFound(text.status()) ? std::string() : text;
  }

  absl::Status Load(Shard& shard) const {
    const std::optional<checkpoint::RestoreOptions> origin = history_.incarnation.origin_to_load();
    const auto restore_origin = [&] {
      return origin ? RestoreOrigin(shard, history_.OriginStore(*origin), origin->version,
                                    origin->kind)
                    : absl::OkStatus();
    };
    if (!start_.base && !history_.incarnation.move) return restore_origin();
    // A replayed declaration that needs these weights says so if they have gone.
    if (origin && origin->kind == checkpoint::RestoreOptions::Kind::kWeightsOnly)
      restore_origin().IgnoreError();
    return start_.base ? RestoreBase(shard, history_.store, start_.version) : absl::OkStatus();
  }

  absl::Status Replay(checkpoint::LogReader& log, Shard& shard) {
    const uint64_t done_before = steps_per_shard() * shard.id();
    const auto applied = [&](const checkpoint::LogEntry& entry) {
      steps_done_ = done_before + std::max<Version>(entry.version - start_.version, 0);
      return Report();
    };
    TK_RETURN_IF_ERROR(log.Seek(start_.segment(shard.id())));
    absl::Status replayed = ReplayLog(log, shard, applied, version_);
    // Damage that comes after the step takes nothing from it.
    if (shard.version() == version_) return IsLostLog(replayed) ? absl::OkStatus() : replayed;
    return absl::Status(
        replayed.ok() ? absl::StatusCode::kDataLoss : replayed.code(),
        absl::StrCat(replayed.message(), replayed.ok() ? "" : "; ", "the log of shard ", shard.id(),
                     " was replayed from version ", start_.version, " to ", shard.version()));
  }

  static absl::StatusOr<checkpoint::ShardReport> Save(Shard& shard) {
    constexpr uint64_t kRound = 1;
    TK_ASSIGN_OR_RETURN(const Cut cut, shard.rounds().Begin(kRound));
    TK_RETURN_IF_ERROR(shard.rounds().Freeze(kRound, cut).status());
    return shard.rounds().Save(kRound);
  }

  JobHistory& history_;
  const Version version_;
  const StartingPoint& start_;
  const checkpoint::ReadProgress& progress_;
  uint64_t steps_done_ = 0;
};

}  // namespace

absl::StatusOr<StepRange> LoggedSteps(const checkpoint::CheckpointStore& store) {
  TK_ASSIGN_OR_RETURN(const JobHistory history, OpenHistory(store));
  return history.steps();
}

absl::StatusOr<checkpoint::Manifest> RestoreLoggedStep(const checkpoint::CheckpointStore& store,
                                                       Version version,
                                                       const std::filesystem::path& job_dir,
                                                       std::optional<int32_t> shard_count,
                                                       const checkpoint::ReadProgress& progress) {
  TK_ASSIGN_OR_RETURN(JobHistory history, OpenHistory(store));
  TK_RETURN_IF_ERROR(CheckWithin(history.steps(), version));
  const int32_t count = shard_count.value_or(history.incarnation.settings.shard_count);
  const checkpoint::CheckpointStore target(job_dir, store.fs());
  absl::StatusOr<checkpoint::Manifest> manifest = checkpoint::CommitToNewJob(target, version, [&] {
    return StepRebuilder(history, version, progress).SaveInto(target, count);
  });
  if (absl::IsDataLoss(manifest.status()) || absl::IsNotFound(manifest.status())) {
    // A running job may have trimmed its log meanwhile, which is no damage.
    const absl::StatusOr<StepRange> now = LoggedSteps(store);
    if (now.ok() && version < now->first) return CheckWithin(*now, version);
  }
  return manifest;
}

}  // namespace tensorkeep::ps
