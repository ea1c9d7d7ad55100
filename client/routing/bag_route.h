#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <span>
#include <vector>

#include "client/routing/outbox.h"
#include "tensorkeep/status.h"
#include "tensorkeep/update.h"

namespace tensorkeep::client {

// Checks the offsets, and returns each bag's size.
absl::StatusOr<std::vector<uint32_t>> BagSizes(const Bags& bags, const TensorSpec& table);

// Turns a row for each bag from a sum into its pooling, or the reverse for a gradient.
void ScaleBags(Bags::Pooling pooling, std::span<const uint32_t> sizes, std::span<float> rows);

// Splits bags over the shards. A part is the ids of one bag that one shard holds, and is never
// empty. Parts are ordered by shard, then by bag.
class BagRoute {
 public:
  BagRoute(std::span<const int64_t> ids, std::span<const uint32_t> bag_sizes, int32_t shard_count,
           size_t width);

  // The bag of each part.
  std::span<const uint32_t> bags() const { return bags_; }

  // Whether all ids and a row for each part are fewer bytes than the distinct ids with their rows.
  // False too if a part would not fit in a message.
  bool Pays(size_t distinct_ids, Precision of_rows, Precision of_parts) const;

  // Adds a shard's parts to its outbox, as the blocks that make_block returns for the parts
  // [first, first + sizes.size()).
  using MakeBlock = absl::FunctionRef<proto::WireBlock(
      size_t first, std::span<const uint32_t> sizes, base::Bytes ids)>;
  void AddBlocks(int32_t shard, Outbox& outbox, MakeBlock make_block) const;

 private:
  struct Start {
    size_t part = 0;
    size_t id = 0;
  };

  // What an id costs the shard, which reads or writes a row for it.
  size_t bytes_per_id() const { return sizeof(int64_t) + (width_ * sizeof(float)); }

  size_t width_;
  std::vector<Start> starts_;  // By shard, and one for the end.
  std::vector<uint32_t> bags_;
  std::vector<uint32_t> sizes_;
  base::Bytes ids_;
};

}  // namespace tensorkeep::client
