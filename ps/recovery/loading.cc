#include "ps/recovery/loading.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "core/floats.h"
#include "ps/snapshot/io_threads.h"
#include "ps/table/dense_tensor.h"

namespace tensorkeep::ps {
namespace {

// Blocks on their way into a store, few enough to stay in the cache.
struct Batch {
  void Add(int64_t id, checkpoint::BlockBytes bytes) {
    const size_t floats = bytes.size() / sizeof(float);
    values.resize(std::max(values.size(), used + floats));
    CopyFloats(&values[used], bytes.data(), floats);
    used += floats;
    ids.push_back(id);
  }

  bool full() const { return used >= 1 << 16; }

  void LoadInto(TensorStore& store) {
    store.Load(ids, std::span(values).first(used));
    ids.clear();
    used = 0;
  }

  std::vector<int64_t> ids;
  std::vector<float> values;
  size_t used = 0;
};

absl::Status LoadRows(const checkpoint::CheckpointReader& reader,
                      std::span<TensorStore* const> stores, checkpoint::PartitionRange range) {
  Batch batch;
  TensorStore* target = nullptr;
  const auto flush = [&] {
    if (!batch.ids.empty()) batch.LoadInto(*target);
  };
  const auto add = [&](const checkpoint::StoredBlock& block) {
    TensorStore* const table = stores[block.tensor];
    TensorStore* const store = block.is_counter ? table->counters() : table;
    if (store != target || batch.full()) flush();
    target = store;
    batch.Add(block.id, block.bytes);
    return absl::OkStatus();
  };
  const absl::StatusOr<checkpoint::BlockCounts> visited =
      reader.Visit(range, add, checkpoint::CheckpointReader::Counters::kVisit);
  flush();
  return visited.status();
}

absl::Status LoadSlices(const checkpoint::CheckpointReader& reader, DenseTensor& store) {
  Batch batch;
  for (const int64_t& slice : store.slices()) {
    TK_RETURN_IF_ERROR(
        reader.Lookup(store.spec().name, {&slice, 1},
                      [&](size_t, checkpoint::BlockBytes bytes) { batch.Add(slice, bytes); }));
    if (batch.ids.empty()) {
      return absl::DataLossError(absl::StrCat("the checkpoint lacks slice ", slice, " of ",
                                              base::Quote(store.spec().name)));
    }
    batch.LoadInto(store);
  }
  return absl::OkStatus();
}

// Another optimizer may have cut the tensor elsewhere, so this goes by element.
absl::Status AssignSlices(const checkpoint::CheckpointReader& reader, const TensorSpec& saved,
                          DenseTensor& store) {
  const BlockLayout from(saved);
  for (const int64_t slice : store.slices()) {
    const size_t begin = slice * store.layout().width();
    const size_t size = store.layout().WidthOf(slice);
    std::vector<int64_t> ids;
    for (size_t id = begin / from.width(); id * from.width() < begin + size; ++id) {
      ids.push_back(static_cast<int64_t>(id));
    }
    FloatBuffer weights(from.TotalWidth(ids));
    TK_RETURN_IF_ERROR(reader.ReadWeights(saved.name, ids, weights.span()));
    store.Assign({{slice},
                  std::move(weights).Share().Slice(begin % from.width() * sizeof(float),
                                                   size * sizeof(float))});
  }
  return absl::OkStatus();
}

absl::Status AssignRows(const checkpoint::CheckpointReader& reader, TensorStore& store,
                        checkpoint::PartitionRange range) {
  Batch batch;
  const auto flush = [&] {
    store.Assign(
        {batch.ids, base::Bytes(std::as_bytes(std::span(batch.values).first(batch.used)), {})});
    batch = {};
  };
  for (int32_t partition = range.begin; partition < range.end; ++partition) {
    TK_RETURN_IF_ERROR(
        reader.VisitFrom(store.spec().name, partition, std::numeric_limits<int64_t>::min(),
                         [&](int64_t id, checkpoint::BlockBytes bytes) {
                           batch.Add(id, bytes.first(store.layout().width() * sizeof(float)));
                           if (batch.full()) flush();
                           return true;
                         }));
  }
  flush();
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadAll(const checkpoint::CheckpointReader& reader,
                     std::span<TensorStore* const> stores, int32_t shard, int32_t shard_count) {
  const checkpoint::Manifest& manifest = reader.manifest();
  checkpoint::BlockCounts counts(stores.size());
  for (size_t i = 0; i < stores.size(); ++i) {
    TensorStore& store = *stores[i];
    if (store.block_floats() != store.layout().width() + manifest.tensors[i].state_floats) {
      return absl::DataLossError(absl::StrCat(
          "the optimizer state of ", base::Quote(store.spec().name), " has the wrong size"));
    }
    store.set_step_count(manifest.tensors[i].step_count);
    if (store.spec().is_table()) continue;
    TK_RETURN_IF_ERROR(LoadSlices(reader, dynamic_cast<DenseTensor&>(store)));
  }
  const auto ranges =
      Split(checkpoint::PartitionRange::OfShard(shard, shard_count), 4 * IoThreadCount());
  TK_RETURN_IF_ERROR(ForEachRange(
      ranges, [&](checkpoint::PartitionRange range) { return LoadRows(reader, stores, range); }));

  // The manifest counts blocks by saved shard. On another count the checksums alone stand guard.
  if (manifest.settings.shard_count != shard_count) return absl::OkStatus();
  std::ranges::transform(stores, counts.begin(), &TensorStore::block_count);
  return reader.CheckCounts(counts, shard);
}

absl::StatusOr<bool> LoadWeights(const checkpoint::CheckpointReader& reader, TensorStore& store,
                                 int32_t shard, int32_t shard_count) {
  const TensorSpec& spec = store.spec();
  const absl::StatusOr<size_t> index = reader.manifest().FindTensor(spec.name);
  if (!index.ok()) return false;
  const TensorSpec& saved = reader.manifest().tensors[*index].spec;
  if (saved.kind != spec.kind || saved.shape != spec.shape) return false;
  TK_RETURN_IF_ERROR(
      spec.is_table()
          ? AssignRows(reader, store, checkpoint::PartitionRange::OfShard(shard, shard_count))
          : AssignSlices(reader, saved, dynamic_cast<DenseTensor&>(store)));
  return true;
}

}  // namespace tensorkeep::ps
