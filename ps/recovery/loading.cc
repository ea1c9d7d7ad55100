#include "ps/recovery/loading.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "core/floats.h"
#include "ps/cache/lazy_start.h"
#include "ps/snapshot/io_threads.h"
#include "ps/table/dense_tensor.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

// Blocks on their way into a tensor, few enough to stay in the cache.
struct Batch {
  void Add(int64_t id, checkpoint::BlockBytes bytes) {
    const size_t floats = bytes.size() / sizeof(float);
    values.resize(std::max(values.size(), used + floats));
    CopyFloats(&values[used], bytes.data(), floats);
    used += floats;
    ids.push_back(id);
  }

  bool full() const { return used >= 1 << 16; }

  void LoadInto(LocalTensor& tensor) {
    tensor.Load(ids, std::span(values).first(used));
    ids.clear();
    used = 0;
  }

  std::vector<int64_t> ids;
  std::vector<float> values;
  size_t used = 0;
};

absl::Status LoadRows(const checkpoint::CheckpointReader& reader,
                      std::span<LocalTensor* const> tensors, checkpoint::PartitionRange range) {
  Batch batch;
  LocalTensor* target = nullptr;
  const auto flush = [&] {
    if (!batch.ids.empty()) batch.LoadInto(*target);
  };
  const auto add = [&](const checkpoint::StoredBlock& block) {
    LocalTensor* const table = tensors[block.tensor];
    LocalTensor* const tensor = block.is_counter ? table->counters() : table;
    if (tensor != target || batch.full()) flush();
    target = tensor;
    batch.Add(block.id, block.bytes);
    return absl::OkStatus();
  };
  const absl::StatusOr<checkpoint::BlockCounts> visited =
      reader.Visit(range, add, checkpoint::CheckpointReader::Counters::kVisit);
  flush();
  return visited.status();
}

absl::Status LoadSlices(const checkpoint::CheckpointReader& reader, DenseTensor& tensor) {
  Batch batch;
  for (const int64_t& slice : tensor.slices()) {
    TK_RETURN_IF_ERROR(
        reader.Lookup(tensor.spec().name, {&slice, 1},
                      [&](size_t, checkpoint::BlockBytes bytes) { batch.Add(slice, bytes); }));
    if (batch.ids.empty()) {
      return absl::DataLossError(absl::StrCat("the checkpoint lacks slice ", slice, " of ",
                                              base::Quote(tensor.spec().name)));
    }
    batch.LoadInto(tensor);
  }
  return absl::OkStatus();
}

// Another optimizer may have cut the tensor elsewhere, so this goes by element.
absl::Status AssignSlices(const checkpoint::CheckpointReader& reader, const TensorSpec& saved,
                          DenseTensor& tensor) {
  const BlockLayout from(saved);
  for (const int64_t slice : tensor.slices()) {
    const size_t begin = slice * tensor.layout().width();
    const size_t size = tensor.layout().WidthOf(slice);
    std::vector<int64_t> ids;
    for (size_t id = begin / from.width(); id * from.width() < begin + size; ++id) {
      ids.push_back(static_cast<int64_t>(id));
    }
    FloatBuffer weights(from.TotalWidth(ids));
    TK_RETURN_IF_ERROR(reader.ReadWeights(saved.name, ids, weights.span()));
    tensor.Assign({{slice},
                   std::move(weights).Share().Slice(begin % from.width() * sizeof(float),
                                                    size * sizeof(float))});
  }
  return absl::OkStatus();
}

absl::Status AssignRows(const checkpoint::CheckpointReader& reader, LocalTensor& tensor,
                        checkpoint::PartitionRange range) {
  Batch batch;
  const auto flush = [&] {
    tensor.Assign(
        {batch.ids, base::Bytes(std::as_bytes(std::span(batch.values).first(batch.used)), {})});
    dynamic_cast<Table&>(tensor).Shed();
    batch = {};
  };
  for (int32_t partition = range.begin; partition < range.end; ++partition) {
    TK_RETURN_IF_ERROR(
        reader.VisitFrom(tensor.spec().name, partition, std::numeric_limits<int64_t>::min(),
                         [&](int64_t id, checkpoint::BlockBytes bytes) {
                           batch.Add(id, bytes.first(tensor.layout().width() * sizeof(float)));
                           if (batch.full()) flush();
                           return true;
                         }));
  }
  flush();
  return absl::OkStatus();
}

// Loads weights, optimizer state, counters and step counts. `tensors` are in the manifest's order.
absl::Status LoadAll(const std::shared_ptr<const checkpoint::CheckpointReader>& shared_reader,
                     std::span<LocalTensor* const> tensors, const Catalog& catalog) {
  const checkpoint::CheckpointReader& reader = *shared_reader;
  const int32_t shard = catalog.shard();
  const int32_t shard_count = catalog.shard_count();
  const checkpoint::Manifest& manifest = reader.manifest();
  checkpoint::BlockCounts counts(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    LocalTensor& tensor = *tensors[i];
    if (tensor.block_floats() != tensor.layout().width() + manifest.tensors[i].state_floats) {
      return absl::DataLossError(absl::StrCat(
          "the optimizer state of ", base::Quote(tensor.spec().name), " has the wrong size"));
    }
    tensor.set_step_count(manifest.tensors[i].step_count);
    if (tensor.spec().is_table()) continue;
    TK_RETURN_IF_ERROR(LoadSlices(reader, dynamic_cast<DenseTensor&>(tensor)));
  }
  if (StartFromCheckpoint(catalog, tensors, shared_reader)) return absl::OkStatus();
  const auto ranges =
      Split(checkpoint::PartitionRange::OfShard(shard, shard_count), 4 * IoThreadCount());
  TK_RETURN_IF_ERROR(ForEachRange(
      ranges, [&](checkpoint::PartitionRange range) { return LoadRows(reader, tensors, range); }));

  // The manifest counts blocks by saved shard. On another count the checksums alone stand guard.
  if (manifest.settings.shard_count != shard_count) return absl::OkStatus();
  std::ranges::transform(tensors, counts.begin(), &LocalTensor::block_count);
  return reader.CheckCounts(counts, shard);
}

absl::Status LoadState(Shard& shard,
                       const std::shared_ptr<const checkpoint::CheckpointReader>& reader,
                       bool rates_may_change, bool with_leases) {
  const checkpoint::Manifest& manifest = reader->manifest();
  if (const uint64_t seed = shard.model().settings().seed; manifest.settings.seed != seed) {
    return absl::InvalidArgumentError(absl::StrCat("the checkpoint's rows start from seed ",
                                                   manifest.settings.seed, ", not ", seed));
  }
  UpdateOrder& order = shard.order();
  const base::MutexLock lock(order.mutex);
  LiveModel& model = shard.model();
  model.StartAt(manifest.version, manifest.generations);
  std::vector<LocalTensor*> tensors;
  for (const checkpoint::SavedTensor& saved : manifest.tensors) {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<LocalTensor> tensor, model.catalog().Make(saved.spec));
    tensors.push_back(tensor.get());
    order.declarations.Adopt(std::move(tensor), rates_may_change);
  }
  TK_RETURN_IF_ERROR(LoadAll(reader, tensors, model.catalog()));
  for (const LocalTensor* tensor : tensors) model.meter().Measure(*tensor);
  order.streams.Restore(manifest.streams, with_leases);
  order.sequencer->RestoreReceipts({.first_step = manifest.version});
  return absl::OkStatus();
}

}  // namespace

absl::Status RestoreOrigin(Shard& shard, const checkpoint::CheckpointStore& from, Version version,
                           checkpoint::RestoreOptions::Kind kind) {
  using Kind = checkpoint::RestoreOptions::Kind;
  TK_ASSIGN_OR_RETURN(checkpoint::CheckpointPin pin, from.Pin(version));
  TK_ASSIGN_OR_RETURN(const std::shared_ptr<const checkpoint::CheckpointReader> reader,
                      checkpoint::CheckpointReader::Open(from, version));
  if (kind != Kind::kWeightsOnly) {
    return LoadState(shard, reader, kind == Kind::kNewRun, /*with_leases=*/false);
  }
  UpdateOrder& order = shard.order();
  const base::MutexLock lock(order.mutex);
  order.declarations.FillNewTensors(
      [&shard, reader, pinned = std::shared_ptr(std::move(pin))](LocalTensor& tensor) {
        return LoadWeights(*reader, tensor, shard.id(), shard.shard_count());
      });
  return absl::OkStatus();
}

absl::Status RestoreBase(Shard& shard, const checkpoint::CheckpointStore& from, Version version) {
  TK_ASSIGN_OR_RETURN(const checkpoint::CheckpointPin pin, from.Pin(version));
  TK_ASSIGN_OR_RETURN(const std::shared_ptr<const checkpoint::CheckpointReader> reader,
                      checkpoint::CheckpointReader::Open(from, version));
  return LoadState(shard, reader, /*rates_may_change=*/false, /*with_leases=*/true);
}

absl::StatusOr<bool> LoadWeights(const checkpoint::CheckpointReader& reader, LocalTensor& tensor,
                                 int32_t shard, int32_t shard_count) {
  const TensorSpec& spec = tensor.spec();
  const absl::StatusOr<size_t> index = reader.manifest().FindTensor(spec.name);
  if (!index.ok()) return false;
  const TensorSpec& saved = reader.manifest().tensors[*index].spec;
  if (saved.kind != spec.kind || saved.shape != spec.shape) return false;
  TK_RETURN_IF_ERROR(
      spec.is_table()
          ? AssignRows(reader, tensor, checkpoint::PartitionRange::OfShard(shard, shard_count))
          : AssignSlices(reader, saved, dynamic_cast<DenseTensor&>(tensor)));
  return true;
}

}  // namespace tensorkeep::ps
