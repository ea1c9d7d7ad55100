#include "client/routing/bag_route.h"

#include <algorithm>

#include "base/text.h"
#include "core/operation.h"
#include "core/placement.h"

namespace tensorkeep::client {

absl::StatusOr<std::vector<uint32_t>> BagSizes(const Bags& bags, const TensorSpec& table) {
  TK_RETURN_IF_ERROR(CheckIdCount(table.name, std::max(bags.ids.size(), bags.offsets.size())));
  std::vector<uint32_t> sizes(bags.offsets.size());
  int64_t end = std::ssize(bags.ids);
  size_t bag = sizes.size();
  for (; bag > 0 && bags.offsets[bag - 1] >= 0 && bags.offsets[bag - 1] <= end; --bag) {
    sizes[bag - 1] = static_cast<uint32_t>(end - bags.offsets[bag - 1]);
    end = bags.offsets[bag - 1];
  }
  if (bag == 0 && end == 0) return sizes;
  return absl::InvalidArgumentError(
      absl::StrCat("the offsets of the bags for ", base::Quote(table.name),
                   " must start at 0, never fall, and not pass their ", bags.ids.size(), " ids"));
}

void ScaleBags(Bags::Pooling pooling, std::span<const uint32_t> sizes, std::span<float> rows) {
  if (pooling == Bags::Pooling::kSum || sizes.empty()) return;
  const size_t width = rows.size() / sizes.size();
  for (size_t bag = 0; bag < sizes.size(); ++bag) {
    const float factor = 1 / static_cast<float>(std::max<uint32_t>(1, sizes[bag]));
    for (float& value : rows.subspan(bag * width, width)) value *= factor;
  }
}

BagRoute::BagRoute(std::span<const int64_t> ids, std::span<const uint32_t> bag_sizes,
                   int32_t shard_count, size_t width)
    : width_(width) {
  struct Share {
    std::vector<int64_t> ids;
    std::vector<uint32_t> bags;
    std::vector<uint32_t> sizes;
  };
  std::vector<Share> shares(shard_count);
  const size_t id_count = ids.size();
  for (Share& share : shares) share.ids.reserve(id_count / shard_count);
  for (uint32_t bag = 0; bag < bag_sizes.size(); ++bag) {
    for (const int64_t id : ids.first(bag_sizes[bag])) {
      Share& share = shares[ShardOfId(id, shard_count)];
      if (share.bags.empty() || share.bags.back() != bag) {
        share.bags.push_back(bag);
        share.sizes.push_back(0);
      }
      ++share.sizes.back();
      share.ids.push_back(id);
    }
    ids = ids.subspan(bag_sizes[bag]);
  }
  for (Share& share : shares) {
    starts_.push_back({bags_.size(), ids_.size() / sizeof(int64_t)});
    bags_.insert(bags_.end(), share.bags.begin(), share.bags.end());
    sizes_.insert(sizes_.end(), share.sizes.begin(), share.sizes.end());
    ids_.Append(base::Bytes::Own(std::move(share.ids)));
  }
  starts_.push_back({bags_.size(), id_count});
}

bool BagRoute::Pays(size_t distinct_ids, Precision of_rows, Precision of_parts) const {
  const size_t pooled = ids_.size() + (bags_.size() * (1 + (width_ * BytesPerValue(of_parts))));
  return pooled < distinct_ids * (sizeof(int64_t) + (width_ * BytesPerValue(of_rows))) &&
         std::ranges::max(sizes_) * bytes_per_id() <= proto::kChunkBytes;
}

void BagRoute::AddBlocks(int32_t shard, Outbox& outbox, MakeBlock make_block) const {
  const size_t end = starts_[shard + 1].part;
  Start next = starts_[shard];
  do {
    const Start first = next;
    while (next.part < end &&
           (next.id + sizes_[next.part] - first.id) * bytes_per_id() <= proto::kChunkBytes) {
      next.id += sizes_[next.part++];
    }
    const size_t id_count = next.id - first.id;
    outbox.AddWhole(id_count * bytes_per_id(), [&] {
      return make_block(first.part, std::span(sizes_).subspan(first.part, next.part - first.part),
                        ids_.Slice(first.id * sizeof(int64_t), id_count * sizeof(int64_t)));
    });
  } while (next.part < end);
}

}  // namespace tensorkeep::client
