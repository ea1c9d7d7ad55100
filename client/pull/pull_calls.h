#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/routing/bag_route.h"
#include "client/routing/outbox.h"
#include "client/routing/route.h"
#include "client/shard_set.h"
#include "core/floats.h"
#include "tensorkeep/status.h"
#include "tensorkeep/update.h"

namespace tensorkeep::client {

// One table's bags during a pull. The replies fill `received`: with the sum of each part if the
// shards pool, or else with the row of each routed id.
struct PooledPull {
  // Pools what was received into one row for each bag.
  void Finish();

  Bags::Pooling pooling;
  size_t width;
  std::span<float> out;
  std::vector<uint32_t> sizes;
  std::shared_ptr<const Route> route;
  std::optional<BagRoute> parts;
  FloatBuffer received{0};
};

// One pull: splits its reads over the shards, and puts each reply in place as it arrives.
class PullCalls {
 public:
  struct Result {
    Version lowest_version;
    bool asked_every_shard;
  };

  static absl::StatusOr<Result> Run(const Reads& reads, ReadAt at, ShardSet& shards,
                                    RouteCache& routes, absl::Time deadline);

 private:
  // Where one block of a reply goes: to a dense copy, or else to `out`. It holds the rows
  // [first, first + count): of `out`, or with a route, of its routed ids.
  struct Target {
    std::span<float> out;
    size_t width = 0;
    Precision precision = Precision::kFloat32;
    const Route* route = nullptr;
    size_t first = 0;
    size_t count = 0;
    DenseCopy* dense = nullptr;
  };

  struct ShardPlan {
    void Expect(Target target);

    Outbox outbox;
    std::vector<std::vector<Target>> targets = std::vector<std::vector<Target>>(1);  // By request.
    size_t answered = 0;
    Version lowest_version = 0;  // Of those answers.
  };

  PullCalls(const ClusterSettings& settings, Precision transfer)
      : mode_(settings.mode), transfer_(transfer), plans_(settings.shard_count) {}

  absl::Status Plan(const Reads& reads, RouteCache& routes);
  void Plan(PooledPull& pooled, const Reads::PooledRead& read);
  absl::Status Plan(DenseCopy& copy);
  // Asks for each of the route's ids. `where` lacks only `first` and `count`.
  void PlanRows(const Tensor& table, const Route& route, Target where);
  absl::Status Receive(ShardPlan& plan, const base::Bytes& message);
  // Completes the reads from what has been received.
  void Finish(const Reads& reads);
  static bool StoreRows(const Target& target, const base::Bytes& values);
  static bool StoreSlices(DenseCopy& copy, const proto::WireBlock& block);

  const Mode mode_;
  const Precision transfer_;
  std::vector<ShardPlan> plans_;
  std::deque<PooledPull> pooled_;
  std::vector<std::shared_ptr<const Route>> routes_;  // Of the row reads, then of the pooled ones.
};

}  // namespace tensorkeep::client
