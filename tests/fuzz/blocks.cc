#include "tests/fuzz/blocks.h"

#include <map>

#include "checkpoint/blocks/block.h"
#include "checkpoint/blocks/database.h"
#include "checkpoint/blocks/reader.h"
#include "tests/checkpoint/support/fault_file_system.h"

namespace tensorkeep::fuzz {
namespace {

using Entries = std::map<std::string, std::string>;

constexpr size_t kSampleBlockBytes = 4 * sizeof(float);  // Of both tensors.

std::string AsText(checkpoint::BlockBytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A row's partition is a hash of its id, which a mutation would hardly ever keep right.
Entries EntriesOf(Input input) {
  const bool place_rows = input.Flag();
  const std::vector<std::string_view> parts = input.Parts();
  Entries entries;
  for (size_t i = 0; i + 1 < parts.size(); i += 2) {
    std::optional<checkpoint::BlockKey> key = checkpoint::BlockKey::Decode(parts[i]);
    Require(!key || key->Encode() == parts[i], "a key has one spelling");
    if (key && place_rows && key->partition != checkpoint::kDensePartition) {
      key->partition = checkpoint::PartitionOfRow(key->id);
    }
    entries[key ? key->Encode() : std::string(parts[i])] = parts[i + 1];
  }
  return entries;
}

// Commits version 0, and returns those entries that are of the manifest's tensors.
Entries CommitEntries(const checkpoint::CheckpointStore& store, const Entries& entries) {
  const std::filesystem::path folder = store.ShardDir(0, 0);
  Must(checkpoint::MakeDirectories(store.fs(), folder));
  const std::string sst = store.job_dir() / "entries.sst";
  const auto writer = Must(checkpoint::SstWriter::Create(store.fs(), sst, /*increment=*/false));
  for (const auto& [key, value] : entries) Must(writer->Put(key, std::as_bytes(std::span(value))));
  Must(writer->Finish());
  Must(Must(checkpoint::Database::Create(store.fs(), folder))->Ingest({sst}));

  const OptimizerSpec adagrad = DefaultOptimizer(OptimizerKind::kAdagrad);
  checkpoint::Manifest manifest = {.tensors = {{TensorSpec::Dense("bias", {2}, adagrad), 0, 2, {1}},
                                               {TensorSpec::Table("users", 2, adagrad), 0, 2, {0}}},
                                   .shards = {checkpoint::ShardFiles()}};
  Entries listed;
  for (const auto& entry : entries) {
    const std::optional<checkpoint::BlockKey> key = checkpoint::BlockKey::Decode(entry.first);
    // Nothing reads past the last partition.
    if (!key || key->partition >= kPartitionCount) continue;
    if (manifest.FindTensor(key->tensor).ok()) listed.insert(entry);
    if (key->tensor == "users") ++manifest.tensors[1].blocks_per_shard[0];
  }
  Must(store.Commit(manifest));
  return listed;
}

void CheckFinds(const checkpoint::CheckpointReader& reader, const checkpoint::BlockKey& key,
                const std::string& value) {
  std::string found;
  Must(reader.Lookup(key.tensor, {&key.id, 1},
                     [&](size_t, checkpoint::BlockBytes bytes) { found = AsText(bytes); }));
  Require(found == value, "a lookup finds each block that a visit finds");
}

// A cursor may stop at damage that a visit passes over, but it makes up no block.
void CheckCursor(const checkpoint::CheckpointReader& reader, const checkpoint::BlockKey& key,
                 const Entries& listed) {
  checkpoint::BlockCursor cursor(reader, std::string(key.tensor), key.partition,
                                 /*buffer_bytes=*/1);
  auto expected = listed.find(key.Encode());
  absl::Status status = cursor.Seek(key.id);
  for (; cursor.valid(); status = cursor.Next(), ++expected) {
    Require(expected != listed.end() &&
                expected->first ==
                    checkpoint::BlockKey{key.partition, key.tensor, cursor.id()}.Encode() &&
                expected->second == AsText(cursor.bytes()),
            "a cursor gives its tensor's blocks in order");
  }
  if (!status.ok()) RequireRefusal(status, {absl::StatusCode::kDataLoss});
}

bool RunBlocks(Input input) {
  const Entries entries = EntriesOf(input);
  if (entries.empty()) return false;
  checkpoint::FaultFileSystem fs;
  const checkpoint::CheckpointStore store("/job", fs);
  const Entries listed = CommitEntries(store, entries);

  const auto reader = Must(checkpoint::CheckpointReader::Open(store, 0));
  Entries visited;
  const absl::StatusOr<checkpoint::BlockCounts> counts =
      reader->Visit(checkpoint::PartitionRange::All(), [&](const checkpoint::StoredBlock& block) {
        const std::string& tensor = reader->manifest().tensors.at(block.tensor).spec.name;
        Require(block.bytes.size() == kSampleBlockBytes, "a block has its tensor's size");
        visited[checkpoint::BlockKey{block.partition, tensor, block.id}.Encode()] =
            AsText(block.bytes);
        return absl::OkStatus();
      });
  if (!counts.ok()) {
    RequireRefusal(counts.status(), {absl::StatusCode::kDataLoss});
    return false;
  }
  Require(visited == listed, "a visit gives the blocks that were stored");
  Must(reader->CheckCounts(*counts));
  for (const auto& [encoded, value] : listed) {
    const checkpoint::BlockKey key = *checkpoint::BlockKey::Decode(encoded);
    CheckFinds(*reader, key, value);
    CheckCursor(*reader, key, listed);
  }
  return true;
}

std::vector<std::string> BlockSeeds() {
  const std::string value(kSampleBlockBytes, 'w');
  std::vector<std::string> parts = {
      checkpoint::BlockKey{checkpoint::kDensePartition, "bias", 0}.Encode(), value};
  for (const int64_t id : {INT64_MIN, int64_t{7}, INT64_MAX}) {
    parts.insert(
        parts.end(),
        {checkpoint::BlockKey{checkpoint::PartitionOfRow(id), "users", id}.Encode(), value});
  }
  // This key sorts among those of "users", and is not one of them.
  const std::string stranger("users\0\xff", 7);
  std::vector<std::string> with_stranger = parts;
  with_stranger.insert(
      with_stranger.end(),
      {checkpoint::BlockKey{checkpoint::PartitionOfRow(7), stranger, 7}.Encode(), value});
  return {Input::Of({0}, parts), Input::Of({1}, with_stranger)};
}

}  // namespace

Parser BlocksParser() { return {"blocks", RunBlocks, BlockSeeds}; }

}  // namespace tensorkeep::fuzz
