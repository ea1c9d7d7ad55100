#include "ps/previous_version.h"

#include "core/id_set.h"
#include "ps/table.h"

namespace tensorkeep {
namespace {

std::vector<int64_t> IdsChangedBy(const TensorUpdate& update) {
  std::vector<int64_t> ids = update.gradient ? update.gradient->ids : std::vector<int64_t>();
  if (update.edits.empty()) return ids;
  for (const TensorUpdate::Edit& edit : update.edits) {
    // Deleting an absent row changes nothing, and a few bytes of such ids must not cost wide rows.
    const std::vector<int64_t> changed =
        edit.kind == OperationKind::kDelete
            ? dynamic_cast<const Table&>(*update.store).Existing(edit.batch.ids)
            : edit.batch.ids;
    ids.insert(ids.end(), changed.begin(), changed.end());
  }
  const DistinctIds distinct(ids);
  return {distinct.ids().begin(), distinct.ids().end()};
}

}  // namespace

PreviousVersion::PreviousVersion(ModelUpdate& update) {
  for (auto& [name, part] : update) {
    std::vector<int64_t> ids = IdsChangedBy(part);
    auto saved = std::make_unique<Saved>(FloatBuffer(part.store->layout().TotalWidth(ids)));
    if (part.edits.empty()) {
      part.before_step = saved->weights.span();
    } else {
      part.store->Read(ids, saved->weights.span());
    }
    saved->ids = std::move(ids);
    saved_.emplace(part.store, std::move(saved));
  }
}

void PreviousVersion::Rewind(const TensorStore& store, std::span<const int64_t> ids,
                             std::span<float> weights) const {
  const auto found = saved_.find(&store);
  if (found == saved_.end()) return;
  Saved& saved = *found->second;
  const BlockLayout& layout = store.layout();
  std::call_once(saved.indexed, [&] {
    const float* block = saved.weights.data();
    for (const int64_t id : saved.ids) {
      saved.weights_by_id.emplace(id, block);
      block += layout.WidthOf(id);
    }
  });
  float* out = weights.data();
  for (const int64_t id : ids) {
    if (const auto old = saved.weights_by_id.find(id); old != saved.weights_by_id.end()) {
      CopyFloats(out, old->second, layout.WidthOf(id));
    }
    out += layout.WidthOf(id);
  }
}

}  // namespace tensorkeep
