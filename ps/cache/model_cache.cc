#include "ps/cache/model_cache.h"

#include "ps/cache/row_cache.h"
#include "ps/memory/process_memory.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {

bool Prefetch::is_needed() const {
  const CacheBudget* const budget = model_.catalog().cache_budget();
  return budget != nullptr && budget->has_spilled();
}

void Prefetch::Add(LocalTensor& tensor, std::span<const int64_t> ids, bool is_pull) {
  if (!tensor.spec().is_table()) return;
  if (started_.empty()) room_ = model_.catalog().cache_budget()->disk().staging_bytes() / 2;
  const LiveModel::Hold no_writes = model_.HoldStill();
  started_.push_back(dynamic_cast<Table&>(tensor).cache()->Prefetch(ids, is_pull, room_));
}

void Prefetch::Await() const {
  for (const Staging::Fetched& rows : started_) rows.Await();
}

void FetchColdRows(const LiveModel& model, const ModelUpdate& update) {
  Prefetch rows(model);
  if (!rows.is_needed()) return;
  for (const auto& [name, part] : update) {
    LocalTensor& tensor = *part.tensor;
    part.ForEachBatch([&](const BlockBatch& batch) {
      rows.Add(tensor, batch.ids);
      if (tensor.counters() != nullptr) rows.Add(*tensor.counters(), batch.ids);
    });
  }
  rows.Await();
}

void ShrinkCaches(LiveModel& model) {
  CacheBudget* const budget = model.catalog().cache_budget();
  if (budget == nullptr || !budget->IsExceeded(model.freeze_budget().is_imposed())) return;
  const std::vector<TensorPtr> tensors = model.catalog().All();
  std::vector<Table*> tables;
  std::vector<RowCache*> caches;
  for (const TensorPtr& tensor : tensors) {
    if (!tensor->spec().is_table()) continue;
    caches.push_back(tables.emplace_back(&dynamic_cast<Table&>(*tensor))->cache());
    if (tensor->counters() != nullptr)
      caches.push_back(dynamic_cast<Table&>(*tensor->counters()).cache());
  }
  model.ChangeInPlace([&] {
    const bool should_pack = budget->Shrink(caches);
    for (Table* table : tables) {
      if (should_pack && !table->is_frozen()) table->Pack();
      model.meter().Measure(*table);
    }
  });
}

void ReleaseMemory(LiveModel& model, bool is_frozen) {
  if (CacheBudget* const budget = model.catalog().cache_budget()) {
    ReleaseFreeMemory();
    if (!is_frozen) budget->Measure();
    ShrinkCaches(model);
    budget->disk().AwaitWrites();
  }
  if (!is_frozen) model.Pack();
  ReleaseFreeMemory();
}

}  // namespace tensorkeep::ps
