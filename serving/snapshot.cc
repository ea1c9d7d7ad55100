#include "serving/snapshot.h"

#include <algorithm>

#include "core/floats.h"
#include "core/hash.h"

namespace tensorkeep::serving {

base::Bytes Snapshot::Read(size_t tensor, std::span<const int64_t> ids) const {
  const TensorSpec& spec = manifest.tensors[tensor].spec;
  const auto& [table, revision, slices] = tensors[tensor];
  if (table) {
    FloatBuffer weights(ids.size() * spec.elements());
    table->Read(revision, ids, Initializer(spec, manifest.settings.seed), weights.span());
    return std::move(weights).Share();
  }
  base::Bytes weights;
  for (const int64_t id : ids) {
    weights.Append(base::Bytes::Piece{std::as_bytes(std::span(slices[id]->weights)), slices[id]});
  }
  return weights;
}

ps::ScanPage Snapshot::Scan(size_t table, ps::ScanCursor cursor, size_t limit) const {
  ps::ScanPage page{.version = manifest.version,
                    .rows = {.tensor = manifest.tensors[table].spec.name}};
  std::vector<int64_t> ids;
  for (; cursor.partition < kPartitionCount && !page.next; cursor = {cursor.partition + 1}) {
    std::vector<int64_t> more =
        tensors[table].table->IdsOf(tensors[table].revision, cursor.partition);
    if (cursor.after_id) std::erase_if(more, [&](int64_t id) { return id <= *cursor.after_id; });
    if (const size_t room = limit - ids.size(); more.size() > room) {
      std::ranges::nth_element(more, more.begin() + static_cast<ptrdiff_t>(room));
      more.resize(room);
    }
    std::ranges::sort(more);
    ids.insert(ids.end(), more.begin(), more.end());
    if (ids.size() == limit) page.next = {cursor.partition, ids.back()};
  }
  page.rows.values = Read(table, ids);
  page.rows.ids = base::Bytes::Own(std::move(ids));
  return page;
}

uint64_t Snapshot::Digest(size_t tensor) const {
  const TensorSpec& spec = manifest.tensors[tensor].spec;
  const auto& [table, revision, slices] = tensors[tensor];
  const uint64_t name_hash = HashText(spec.name);
  uint64_t digest = 0;
  for (int64_t id = 0; id < std::ssize(slices); ++id) {
    digest += BlockDigest(name_hash, id, std::as_bytes(std::span(slices[id]->weights)));
  }
  for (int32_t partition = 0; table && partition < kPartitionCount; ++partition) {
    const std::vector<int64_t> ids = table->IdsOf(revision, partition);
    const std::vector<float> rows = Read(tensor, ids).ToVector<float>();
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto row = std::span(rows).subspan(i * spec.elements(), spec.elements());
      digest += BlockDigest(name_hash, ids[i], std::as_bytes(row));
    }
  }
  return digest;
}

}  // namespace tensorkeep::serving
