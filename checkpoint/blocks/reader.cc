#include "checkpoint/blocks/reader.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "checkpoint/blocks/block.h"
#include "checkpoint/blocks/database.h"
#include "checkpoint/store/verify.h"
#include "core/initializer.h"

namespace tensorkeep::checkpoint {
namespace {

// Shared between a reader's shards, though RocksDB gives each at least 10.
constexpr int kMaxOpenFiles = 256;

// One id of a lookup. These sort into the order in which the shards store them.
struct Wanted {
  int32_t shard;
  int32_t partition;
  int64_t id;
  size_t position;

  auto operator<=>(const Wanted&) const = default;
};

absl::StatusOr<std::vector<Wanted>> SortForLookup(const TensorSpec& spec, int32_t shard_count,
                                                  std::span<const int64_t> ids) {
  const BlockLayout layout(spec);
  std::vector<Wanted> wanted;
  wanted.reserve(ids.size());
  for (const int64_t id : ids) {
    if (!spec.is_table() && (id < 0 || id >= layout.slice_count())) {
      return absl::InvalidArgumentError(absl::StrCat(base::Quote(spec.name), " has slices 0 to ",
                                                     layout.slice_count() - 1, ", not ", id));
    }
    wanted.push_back({layout.ShardOf(id, shard_count),
                      spec.is_table() ? PartitionOfRow(id) : kDensePartition, id, wanted.size()});
  }
  std::ranges::sort(wanted);
  return wanted;
}

absl::Status CheckRange(PartitionRange range) {
  if (kDensePartition <= range.begin && range.begin <= range.end && range.end <= kPartitionCount) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there are no partitions [", range.begin, ", ", range.end, ")"));
}

std::string WrongCount(const SavedTensor& tensor, int64_t found, int64_t listed) {
  return absl::StrCat("it holds ", found, " blocks of ", base::Quote(tensor.spec.name),
                      ", and the manifest lists ", listed);
}

}  // namespace

CheckpointReader::CheckpointReader(CheckpointStore store, Manifest manifest,
                                   std::unique_ptr<ReadableFile> manifest_file, uint64_t identity)
    : store_(std::move(store)),
      manifest_(std::move(manifest)),
      manifest_file_(std::move(manifest_file)),
      identity_(identity),
      shards_(manifest_.shards.size()) {
  for (const SavedTensor& tensor : manifest_.tensors) {
    const BlockLayout layout(tensor.spec);
    shapes_.push_back({layout, tensor.BlockSize(layout.width())});
  }
}

CheckpointReader::~CheckpointReader() = default;

absl::StatusOr<std::unique_ptr<CheckpointReader>> CheckpointReader::Open(
    const CheckpointStore& store, Version version) {
  TK_ASSIGN_OR_RETURN(const CheckpointPin pin, store.Pin(version));
  TK_ASSIGN_OR_RETURN(Manifest manifest, store.ReadManifest(version));
  TK_RETURN_IF_ERROR(CheckFiles(store, manifest));
  TK_ASSIGN_OR_RETURN(auto file, store.fs().Open(store.ManifestPath(version)));
  return std::unique_ptr<CheckpointReader>(
      new CheckpointReader(store, std::move(manifest), std::move(file), pin->identity()));
}

absl::StatusOr<CheckpointPin> CheckpointReader::Pin() const {
  TK_ASSIGN_OR_RETURN(CheckpointPin pin, store_.Pin(manifest_.version));
  if (pin->identity() == identity_) return pin;
  return absl::NotFoundError(absl::StrCat(store_.VersionDir(manifest_.version).string(),
                                          " has been replaced; open it again"));
}

absl::StatusOr<const Database*> CheckpointReader::OpenShard(int32_t shard) const {
  Shard& saved = shards_[shard];
  const base::MutexLock lock(saved.mutex);
  std::unique_ptr<Database>& database = saved.database;
  if (!database) {
    // Time has passed since Open, and RocksDB takes a truncated file list for an older state.
    TK_RETURN_IF_ERROR(CheckFiles(store_, manifest_, shard));
    TK_ASSIGN_OR_RETURN(
        database, Database::OpenReadOnly(store_.fs(), store_.ShardDir(manifest_.version, shard),
                                         kMaxOpenFiles / manifest_.settings.shard_count));
  }
  return database.get();
}

absl::Status CheckpointReader::Damaged(int32_t shard, const std::string& how) const {
  return absl::DataLossError(
      absl::StrCat(store_.ShardDir(manifest_.version, shard).string(), " is corrupt: ", how));
}

absl::Status CheckpointReader::CheckBlock(int32_t shard, const StoredBlock& block) const {
  const SavedTensor& tensor = manifest_.tensors[block.tensor];
  const auto& [layout, full_size] = shapes_[block.tensor];
  const bool fits = tensor.spec.is_table()
                        ? block.partition == PartitionOfRow(block.id) &&
                              block.bytes.size() == (block.is_counter ? kCounterBytes : full_size)
                        : block.partition == kDensePartition && block.id >= 0 &&
                              block.id < layout.slice_count() &&
                              layout.ShardOf(block.id, manifest_.settings.shard_count) == shard &&
                              block.bytes.size() == tensor.BlockSize(layout.WidthOf(block.id));
  if (fits) return absl::OkStatus();
  return Damaged(shard, absl::StrCat("block ", block.id, ", of ", block.bytes.size(),
                                     " bytes, does not fit ", base::Quote(tensor.spec.name)));
}

absl::Status CheckpointReader::Lookup(std::string_view tensor, std::span<const int64_t> ids,
                                      absl::FunctionRef<void(size_t, BlockBytes)> found) const {
  constexpr size_t kKeysAtOnce = 1024;
  TK_ASSIGN_OR_RETURN(const size_t index, manifest_.FindTensor(tensor));
  const TensorSpec& spec = manifest_.tensors[index].spec;
  TK_ASSIGN_OR_RETURN(const std::vector<Wanted> wanted,
                      SortForLookup(spec, manifest_.settings.shard_count, ids));
  std::vector<std::string> keys(std::min(kKeysAtOnce, ids.size()));
  for (std::span rest(wanted); !rest.empty();) {
    const int32_t shard = rest[0].shard;
    size_t count = 0;
    for (; count < std::min(keys.size(), rest.size()) && rest[count].shard == shard; ++count) {
      BlockKey{rest[count].partition, tensor, rest[count].id}.EncodeTo(keys[count]);
    }
    TK_ASSIGN_OR_RETURN(const Database* database, OpenShard(shard));
    size_t stored = 0;
    TK_RETURN_IF_ERROR(database->Get(std::span(keys).first(count), [&](size_t i, BlockBytes bytes) {
      TK_RETURN_IF_ERROR(CheckBlock(shard, {index, rest[i].partition, rest[i].id, bytes}));
      ++stored;
      found(rest[i].position, bytes);
      return absl::OkStatus();
    }));
    if (stored < count && !spec.is_table()) {
      return Damaged(shard, "it lacks a slice of " + base::Quote(tensor));
    }
    rest = rest.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::ReadWeights(std::string_view tensor, std::span<const int64_t> ids,
                                           std::span<float> out) const {
  TK_ASSIGN_OR_RETURN(const size_t index, manifest_.FindTensor(tensor));
  const BlockLayout& layout = shapes_[index].layout;
  if (out.size() != layout.TotalWidth(ids)) {
    return absl::InvalidArgumentError(absl::StrCat("these blocks of ", base::Quote(tensor),
                                                   " have ", layout.TotalWidth(ids),
                                                   " weights, not ", out.size()));
  }
  std::vector<std::span<float>> unfilled;
  unfilled.reserve(ids.size());
  for (const int64_t id : ids) {
    unfilled.push_back(out.first(layout.WidthOf(id)));
    out = out.subspan(layout.WidthOf(id));
  }
  TK_RETURN_IF_ERROR(Lookup(tensor, ids, [&](size_t i, BlockBytes bytes) {
    std::memcpy(unfilled[i].data(), bytes.data(), unfilled[i].size_bytes());
    unfilled[i] = {};
  }));
  const Initializer initializer(manifest_.tensors[index].spec, manifest_.settings.seed);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!unfilled[i].empty()) initializer.Fill(ids[i], unfilled[i]);
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::VisitKeys(int32_t shard, std::string_view begin,
                                         std::string_view end, Visitor visit, Counters counters,
                                         BlockCounts& counts) const {
  TK_ASSIGN_OR_RETURN(const Database* database, OpenShard(shard));
  std::string name;  // Of the run of keys in hand.
  std::optional<size_t> index;
  bool is_counter = false;
  absl::Status status;
  const auto take = [&](std::string_view encoded, BlockBytes bytes) {
    const std::optional<BlockKey> key = BlockKey::Decode(encoded);
    if (!key) return Damaged(shard, "it has a malformed key");
    if (key->tensor != name) {
      name = key->tensor;
      is_counter = name.ends_with(kCountersSuffix);
      const std::optional<size_t> listed = manifest_.IndexOf(
          key->tensor.substr(0, name.size() - (is_counter ? kCountersSuffix.size() : 0)));
      const bool wanted =
          listed && (!is_counter || (counters == Counters::kVisit &&
                                     manifest_.tensors[*listed].spec.retention.admits()));
      index = wanted ? listed : std::nullopt;
    }
    if (!index) return absl::OkStatus();
    const StoredBlock block{*index, key->partition, key->id, bytes, is_counter};
    TK_RETURN_IF_ERROR(CheckBlock(shard, block));
    if (!is_counter) ++counts[*index];
    return visit(block);
  };
  TK_RETURN_IF_ERROR(database->Scan(begin, end, [&](std::string_view key, BlockBytes bytes) {
    status.Update(take(key, bytes));
    return status.ok();
  }));
  return status;
}

absl::StatusOr<BlockCounts> CheckpointReader::Visit(PartitionRange range, Visitor visit,
                                                    Counters counters) const {
  TK_RETURN_IF_ERROR(CheckRange(range));
  const int32_t shard_count = manifest_.settings.shard_count;
  BlockCounts total(manifest_.tensors.size());
  for (const bool tables : {false, true}) {
    for (int32_t shard = 0; shard < shard_count; ++shard) {
      const PartitionRange held =
          tables ? PartitionRange::OfShard(shard, shard_count) : PartitionRange::Dense();
      const PartitionRange part{std::max(range.begin, held.begin), std::min(range.end, held.end)};
      if (part.begin >= part.end) continue;
      BlockCounts counts(total.size());
      TK_RETURN_IF_ERROR(VisitKeys(shard, BlockKey::StartOf(part.begin),
                                   BlockKey::StartOf(part.end), visit, counters, counts));
      const bool whole = part.begin == held.begin && part.end == held.end;
      for (size_t i = 0; i < counts.size(); ++i) {
        const SavedTensor& tensor = manifest_.tensors[i];
        const int64_t listed = tensor.blocks_per_shard[shard];
        if (whole && tensor.spec.is_table() == tables && counts[i] != listed) {
          return Damaged(shard, WrongCount(tensor, counts[i], listed));
        }
        total[i] += counts[i];
      }
    }
  }
  return total;
}

absl::Status CheckpointReader::VisitTables(size_t first, size_t count, Visitor visit) const {
  const auto tensors = std::span(manifest_.tensors).subspan(first, count);
  BlockCounts counts(manifest_.tensors.size());
  const auto visit_wanted = [&](const StoredBlock& block) {
    return block.tensor >= first && block.tensor < first + count
               ? visit(block)
               : absl::DataLossError(store_.VersionDir(manifest_.version).string() +
                                     " is corrupt: its keys are out of order");
  };
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    TK_RETURN_IF_ERROR(VisitKeys(ShardOfPartition(partition, manifest_.settings.shard_count),
                                 BlockKey{partition, tensors.front().spec.name, kFirstId}.Encode(),
                                 BlockKey::EndOf(partition, tensors.back().spec.name), visit_wanted,
                                 Counters::kSkip, counts));
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    const SavedTensor& tensor = manifest_.tensors[i];
    if (i < first || i >= first + count || !tensor.spec.is_table()) counts[i] = tensor.blocks();
  }
  return CheckCounts(counts);
}

absl::Status CheckpointReader::CheckCounts(const BlockCounts& counts,
                                           std::optional<int32_t> shard) const {
  if (counts.size() != manifest_.tensors.size() ||
      (shard && (*shard < 0 || *shard >= manifest_.settings.shard_count))) {
    return absl::InvalidArgumentError("the counts are not of this checkpoint's tensors and shards");
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    const SavedTensor& tensor = manifest_.tensors[i];
    const int64_t listed = shard ? tensor.blocks_per_shard[*shard] : tensor.blocks();
    if (counts[i] == listed) continue;
    if (shard) return Damaged(*shard, WrongCount(tensor, counts[i], listed));
    return absl::DataLossError(
        absl::StrCat(store_.VersionDir(manifest_.version).string(),
                     " is corrupt: ", WrongCount(tensor, counts[i], listed)));
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::VisitFrom(std::string_view tensor, int32_t partition,
                                         int64_t first_id,
                                         absl::FunctionRef<bool(int64_t, BlockBytes)> visit) const {
  TK_ASSIGN_OR_RETURN(const size_t index, manifest_.FindTensor(tensor));
  if (partition < kDensePartition || partition >= kPartitionCount) {
    return absl::InvalidArgumentError(absl::StrCat("there is no partition ", partition));
  }
  if (partition == kDensePartition) {
    // Neighbouring slices are on different shards.
    bool more = true;
    const int64_t end = shapes_[index].layout.slice_count();
    for (int64_t id = std::max<int64_t>(first_id, 0); more && id < end; ++id) {
      TK_RETURN_IF_ERROR(
          Lookup(tensor, {&id, 1}, [&](size_t, BlockBytes bytes) { more = visit(id, bytes); }));
    }
    return absl::OkStatus();
  }
  const int32_t shard = ShardOfPartition(partition, manifest_.settings.shard_count);
  TK_ASSIGN_OR_RETURN(const Database* database, OpenShard(shard));
  absl::Status status;
  const auto take = [&](std::string_view encoded, BlockBytes bytes) {
    const std::optional<BlockKey> key = BlockKey::Decode(encoded);
    status.Update(key && key->tensor == tensor
                      ? CheckBlock(shard, {index, partition, key->id, bytes})
                      : Damaged(shard, "it has a malformed key"));
    return status.ok() && visit(key->id, bytes);
  };
  TK_RETURN_IF_ERROR(database->Scan(BlockKey{partition, tensor, first_id}.Encode(),
                                    BlockKey::EndOf(partition, tensor), take));
  return status;
}

absl::Status CheckpointReader::ReadPartition(const TensorSpec& table, int32_t partition,
                                             std::vector<int64_t>& ids,
                                             std::vector<float>& weights) const {
  const size_t width = table.elements();
  ids.clear();
  weights.clear();
  return VisitFrom(table.name, partition, kFirstId, [&](int64_t id, BlockBytes block) {
    ids.push_back(id);
    weights.resize(weights.size() + width);
    std::memcpy(&weights[weights.size() - width], block.data(), width * sizeof(float));
    return true;
  });
}

BlockCursor::BlockCursor(const CheckpointReader& reader, std::string tensor, int32_t partition,
                         size_t buffer_bytes)
    : reader_(&reader),
      tensor_(std::move(tensor)),
      partition_(partition),
      buffer_bytes_(buffer_bytes) {}

absl::Status BlockCursor::Seek(int64_t id) {
  entries_.clear();
  buffer_.clear();
  position_ = 0;
  more_ = false;
  const auto take = [&](int64_t found, BlockBytes bytes) {
    // No later block is larger than the first.
    const size_t capacity = std::max<size_t>(buffer_bytes_ / (bytes.size() + sizeof(Entry)), 1);
    if (entries_.empty()) {
      entries_.reserve(capacity);
      buffer_.reserve(capacity * bytes.size());
    }
    entries_.push_back(
        {found, static_cast<uint32_t>(buffer_.size()), static_cast<uint32_t>(bytes.size())});
    buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
    more_ = entries_.size() >= capacity;
    return !more_;
  };
  absl::Status status = reader_->VisitFrom(tensor_, partition_, id, take);
  if (!status.ok()) entries_.clear();
  return status;
}

absl::Status BlockCursor::Next() {
  const int64_t last = id();
  ++position_;
  if (valid() || !more_ || last == std::numeric_limits<int64_t>::max()) return absl::OkStatus();
  return Seek(last + 1);
}

}  // namespace tensorkeep::checkpoint
