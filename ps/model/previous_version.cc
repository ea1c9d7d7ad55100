#include "ps/model/previous_version.h"

#include "core/id_set.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

std::vector<int64_t> IdsChangedBy(const TensorUpdate& update) {
  std::vector<int64_t> ids = update.gradient ? update.gradient->ids : std::vector<int64_t>();
  if (update.edits.empty()) return ids;
  for (const TensorUpdate::Edit& edit : update.edits) {
    // Deleting an absent row changes nothing, and a few bytes of such ids must not cost wide rows.
    const std::vector<int64_t> changed =
        edit.kind == OperationKind::kDelete
            ? dynamic_cast<const Table&>(*update.tensor).Existing(edit.batch.ids)
            : edit.batch.ids;
    ids.insert(ids.end(), changed.begin(), changed.end());
  }
  const DistinctIds distinct(ids);
  return {distinct.ids().begin(), distinct.ids().end()};
}

}  // namespace

PreviousVersion::PreviousVersion(ModelUpdate& update) {
  for (auto& [name, part] : update) {
    if (part.edits.empty() && !part.tensor->spec().retention.admits()) {
      part.before_step = Add(*part.tensor, IdsChangedBy(part));
      if (part.gradient) saved_[part.tensor.get()]->absent.reset();
    } else {
      const std::vector<int64_t> ids = IdsChangedBy(part);
      part.tensor->Read(ids, Add(*part.tensor, ids));
      if (const auto* table = dynamic_cast<const Table*>(part.tensor.get())) {
        saved_[table]->absent = table->Absent(ids);
      }
    }
  }
}

void PreviousVersion::KeepEvicted(const LocalTensor& table, std::span<const int64_t> ids) {
  table.Read(ids, Add(table, {ids.begin(), ids.end()}));
}

std::span<float> PreviousVersion::Add(const LocalTensor& tensor, std::vector<int64_t> ids) {
  std::unique_ptr<Saved>& saved = saved_[&tensor];
  if (!saved) saved = std::make_unique<Saved>();
  saved->parts.push_back({FloatBuffer(tensor.layout().TotalWidth(ids)), std::move(ids)});
  return saved->parts.back().weights.span();
}

void PreviousVersion::Rewind(const LocalTensor& tensor, std::span<const int64_t> ids,
                             std::span<float> weights) const {
  const auto found = saved_.find(&tensor);
  if (found == saved_.end()) return;
  Saved& saved = *found->second;
  const BlockLayout& layout = tensor.layout();
  std::call_once(saved.indexed, [&] {
    for (Blocks& part : saved.parts) {
      const float* block = part.weights.data();
      for (const int64_t id : part.ids) {
        saved.weights_by_id.emplace(id, block);
        block += layout.WidthOf(id);
      }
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

void PreviousVersion::Rewind(const Table& table, RowSnapshot& snapshot) const {
  const auto found = saved_.find(&table);
  if (found == saved_.end()) return;
  const Saved& saved = *found->second;
  if (saved.absent) {
    for (const int64_t id : *saved.absent) snapshot.Keep(id, {});
  } else {
    for (const RowIndex::Entry& created : table.last_created()) snapshot.Keep(created.id, {});
  }
  const size_t width = table.layout().width();
  for (Blocks& part : found->second->parts) {
    for (size_t i = 0; i < part.ids.size(); ++i) {
      snapshot.Keep(part.ids[i], part.weights.span().subspan(i * width, width));
    }
  }
}

}  // namespace tensorkeep::ps
