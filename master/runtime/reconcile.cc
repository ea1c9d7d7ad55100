#include "master/runtime/reconcile.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <span>
#include <vector>

#include "client/shard_admin.h"
#include "core/push_id.h"
#include "proto/methods.h"
#include "proto/shard.pb.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kReconcileTimeout = absl::Minutes(5);
constexpr size_t kMostStreamsClosing = 1 << 16;

using Reports = std::span<const v1::ShardProgress>;

absl::Status Mismatch(const std::string& how) {
  return absl::DataLossError(absl::StrCat("the shards' logs do not fit together: ", how));
}

std::map<StreamId, StreamId> ClosedRuns(const v1::ShardProgress& shard) {
  std::map<StreamId, StreamId> runs;
  for (const auto& run : shard.streams().closed()) runs.emplace(run.first(), run.last());
  return runs;
}

// Adds the ids that `runs` has and `others` lacks.
absl::Status AddDifference(const std::map<StreamId, StreamId>& runs,
                           const std::map<StreamId, StreamId>& others, std::set<StreamId>& ids) {
  for (const auto& [first, last] : runs) {
    for (StreamId id = first;; ++id) {
      const auto after = others.upper_bound(id);
      if (after != others.begin() && id <= std::prev(after)->second) {
        id = std::prev(after)->second;
      } else if (ids.insert(id); ids.size() > kMostStreamsClosing) {
        return Mismatch("they have closed different streams");
      }
      if (id >= last) break;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<StreamId>> StreamsBeingClosed(Reports shards) {
  std::set<StreamId> ids;
  const auto first = ClosedRuns(shards.front());
  for (const v1::ShardProgress& shard : shards) {
    ids.insert(shard.sealed().begin(), shard.sealed().end());
    const auto closed = ClosedRuns(shard);
    TK_RETURN_IF_ERROR(AddDifference(closed, first, ids));
    TK_RETURN_IF_ERROR(AddDifference(first, closed, ids));
  }
  return ids;
}

std::map<StreamId, std::vector<int64_t>> Marks(Reports shards, const std::set<StreamId>& open) {
  std::map<StreamId, std::vector<int64_t>> marks;
  for (const StreamId stream : open) marks[stream].resize(shards.size());
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    for (const auto& stream : shards[shard].streams().open()) {
      if (open.contains(stream.stream())) marks[stream.stream()][shard] = stream.sequence();
    }
  }
  return marks;
}

// A stream has one push in flight at a time, and all that is not on an open stream is the same
// everywhere.
absl::Status CheckStreams(Reports earlier, Reports later, const std::set<StreamId>& open) {
  const auto earlier_marks = Marks(earlier, open);
  for (const auto& [stream, sequences] : Marks(later, open)) {
    const int64_t least = std::ranges::min(sequences);
    const int64_t most = std::ranges::max(earlier_marks.at(stream));
    if (most - least <= 1) continue;
    return Mismatch(absl::StrCat("they have ", least, " to ", most, " pushes of stream ", stream));
  }
  std::set<Version> closed_pushes;
  for (const v1::ShardProgress& shard : later) {
    Version version = shard.version();
    for (const auto& stream : shard.streams().open()) version -= stream.sequence();
    closed_pushes.insert(version);
  }
  return closed_pushes.size() == 1 ? absl::OkStatus()
                                   : Mismatch("their closed streams' pushes differ");
}

// Shards that have outlived their master go on taking pushes, and do not answer at the same moment.
// So they are asked twice, and the furthest earlier report is compared with the slowest later one.
absl::StatusOr<ShardPositions> Summarize(Reports earlier, Reports later, Mode mode) {
  const auto version = &v1::ShardProgress::version;
  const auto [least, most] = std::ranges::minmax_element(later, {}, version);
  ShardPositions positions = {least->version(), most->version(), {}, ClosedRuns(later.front())};
  if (mode == Mode::kSync) {
    const Version furthest = std::ranges::max_element(earlier, {}, version)->version();
    if (furthest - positions.lowest > 1) {
      return Mismatch(absl::StrCat("they end at versions ", positions.lowest, " to ", furthest));
    }
    positions.highest = std::min(positions.highest, positions.lowest + 1);
    return positions;
  }
  for (const v1::ShardProgress& shard : later) {
    for (const auto& stream : shard.streams().open()) positions.open.insert(stream.stream());
  }
  TK_RETURN_IF_ERROR(CheckStreams(earlier, later, positions.open));
  return positions;
}

absl::StatusOr<ShardPositions> ReconcileOnce(client::ShardSet& shards) {
  const absl::Time deadline = absl::Now() + kReconcileTimeout;
  const auto ask = [&] {
    return shards.AskAll<v1::ShardProgress>(proto::methods::kGetProgress, v1::Empty(), deadline);
  };
  TK_RETURN_IF_ERROR(
      shards.AskAll<v1::Empty>(proto::methods::kReopen, v1::Empty(), deadline).status());
  TK_ASSIGN_OR_RETURN(auto reports, ask());
  TK_ASSIGN_OR_RETURN(const std::set<StreamId> closing, StreamsBeingClosed(reports));
  for (const StreamId stream : closing) {
    const absl::Status closed = client::CloseStream(shards, stream, deadline).status();
    if (absl::IsFailedPrecondition(closed)) return Mismatch(std::string(closed.message()));
    TK_RETURN_IF_ERROR(closed);
  }
  if (!closing.empty()) {
    TK_ASSIGN_OR_RETURN(reports, ask());
  }
  TK_ASSIGN_OR_RETURN(const auto later, ask());
  return Summarize(reports, later, shards.settings().mode);
}

}  // namespace

absl::StatusOr<ShardPositions> ReconcileShards(ClusterService& cluster) {
  while (true) {
    // The job's state gives up on a shard that does not come back.
    TK_ASSIGN_OR_RETURN(const std::shared_ptr<client::ShardSet> shards,
                        cluster.AwaitShards(absl::InfiniteFuture()));
    absl::StatusOr<ShardPositions> positions = ReconcileOnce(*shards);
    if (positions.ok()) {
      cluster.sweeper().Adopt(
          std::vector(positions->open.lower_bound(LeasedStream(0)), positions->open.end()));
    }
    if (positions.ok() || !shards->stop().stop_requested()) return positions;
  }
}

}  // namespace tensorkeep::master
