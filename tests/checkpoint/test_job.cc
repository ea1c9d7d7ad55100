#include "tests/checkpoint/test_job.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tensorkeep::checkpoint {
namespace {

Blocks::key_type KeyOf(const TensorSpec& spec, int64_t id) {
  return {spec.is_table() ? PartitionOfRow(id) : kDensePartition, spec.name, id};
}

uint64_t BytesOf(const Blocks& blocks) {
  uint64_t bytes = 0;
  for (const auto& [key, values] : blocks) bytes += values.size() * sizeof(float);
  return bytes;
}

// A block that has gone is empty.
Blocks Changes(const Blocks& before, const Blocks& after) {
  Blocks changes;
  std::ranges::set_difference(after, before, std::inserter(changes, changes.end()));
  for (const auto& [key, values] : before) {
    if (!after.contains(key)) changes[key] = {};
  }
  return changes;
}

absl::Status WriteInTwoParts(const Blocks& blocks, ShardWriter::Save& save) {
  const std::unique_ptr<ShardWriter::Part> parts[] = {save.NewPart(), save.NewPart()};
  size_t written = 0;
  for (const auto& [key, values] : blocks) {
    const auto& [partition, tensor, id] = key;
    ShardWriter::Part& part = *parts[written++ < blocks.size() / 2 ? 1 : 0];
    TK_RETURN_IF_ERROR(values.empty()
                           ? part.Delete(partition, tensor, id)
                           : part.Put(partition, tensor, id, std::as_bytes(std::span(values))));
  }
  TK_RETURN_IF_ERROR(parts[0]->Close());
  return parts[1]->Close();
}

}  // namespace

TestJob::TestJob(CheckpointStore store, int32_t shard_count, int64_t dense_elements)
    : store_(std::move(store)),
      settings_{.shard_count = shard_count, .seed = 7},
      specs_{TensorSpec::Dense("bias", {dense_elements}, DefaultOptimizer(OptimizerKind::kAdagrad)),
             TensorSpec::Table("items", 2, DefaultOptimizer(OptimizerKind::kAdagrad)),
             TensorSpec::Table("users", 4, DefaultOptimizer(OptimizerKind::kAdagrad),
                               InitializerSpec::Uniform(-1, 1))},
      saved_(shard_count) {
  for (int32_t shard = 0; shard < shard_count; ++shard) {
    writers_.push_back(std::make_unique<ShardWriter>(store_, shard));
  }
  for (int64_t slice = 0; slice < BlockLayout(specs_[0]).slice_count(); ++slice) {
    Set("bias", slice, static_cast<float>(slice));
  }
}

const TensorSpec& TestJob::SpecOf(const std::string& tensor) const {
  return *std::ranges::find(specs_, tensor, &TensorSpec::name);
}

void TestJob::Set(const std::string& tensor, int64_t id, float value) {
  std::vector<float>& block = blocks_[KeyOf(SpecOf(tensor), id)];
  block.resize(2 * BlockLayout(SpecOf(tensor)).WidthOf(id));
  std::iota(block.begin(), block.end(), value);
}

void TestJob::Erase(const std::string& tensor, int64_t id) {
  blocks_.erase(KeyOf(SpecOf(tensor), id));
}

void TestJob::SetUsers(int64_t count, float value) {
  for (int64_t id = 0; id < count; ++id) Set("users", id, value + static_cast<float>(id));
}

absl::StatusOr<ShardReport> TestJob::SaveShard(int32_t shard, Version version,
                                               std::optional<SaveKind> kind) {
  ShardReport report{.shard = shard, .version = version};
  Blocks held;
  for (const TensorSpec& spec : specs_) {
    const BlockLayout layout(spec);
    const size_t before = held.size();
    for (const auto& block : blocks_) {
      const auto& [partition, tensor, id] = block.first;
      if (tensor == spec.name && layout.ShardOf(id, settings_.shard_count) == shard) {
        held.insert(block);
      }
    }
    report.tensors.push_back(
        {spec, version, layout.width(), static_cast<int64_t>(held.size() - before)});
  }
  const Blocks changes = Changes(saved_[shard], held);
  ShardWriter& writer = *writers_[shard];
  TK_ASSIGN_OR_RETURN(
      const auto save,
      writer.Begin(kind.value_or(writer.NextKind(BytesOf(changes), BytesOf(held)))));
  TK_RETURN_IF_ERROR(WriteInTwoParts(save->kind() == SaveKind::kFull ? held : changes, *save));
  TK_ASSIGN_OR_RETURN(report.files, save->Finish(version));
  saved_[shard] = std::move(held);
  return report;
}

absl::StatusOr<Manifest> TestJob::Save(Version version, std::optional<SaveKind> kind) {
  std::vector<ShardReport> reports;
  for (int32_t shard = 0; shard < settings_.shard_count; ++shard) {
    TK_ASSIGN_OR_RETURN(reports.emplace_back(), SaveShard(shard, version, kind));
  }
  return AssembleManifest(settings_, reports, absl::FromUnixSeconds(1'700'000'000 + version));
}

absl::Status TestJob::SaveAndCommit(Version version, std::optional<SaveKind> kind) {
  TK_ASSIGN_OR_RETURN(const Manifest manifest, Save(version, kind));
  return store_.Commit(manifest);
}

std::vector<float> ToFloats(BlockBytes bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

absl::StatusOr<Blocks> ReadBlocks(const CheckpointReader& reader, PartitionRange range) {
  Blocks blocks;
  const auto keep = [&](const StoredBlock& block) {
    const std::string& tensor = reader.manifest().tensors[block.tensor].spec.name;
    const bool is_new =
        blocks.emplace(std::tuple(block.partition, tensor, block.id), ToFloats(block.bytes)).second;
    return is_new ? absl::OkStatus() : absl::InternalError("a block came twice");
  };
  TK_RETURN_IF_ERROR(reader.Visit(range, keep).status());
  return blocks;
}

absl::StatusOr<Blocks> ReadBlocks(const CheckpointStore& store, Version version) {
  TK_ASSIGN_OR_RETURN(const auto reader, CheckpointReader::Open(store, version));
  return ReadBlocks(*reader);
}

}  // namespace tensorkeep::checkpoint
