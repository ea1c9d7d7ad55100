#include "checkpoint/blocks/increments.h"

#include <rocksdb/sst_file_reader.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <utility>

#include "checkpoint/blocks/block.h"
#include "checkpoint/blocks/database.h"
#include "checkpoint/blocks/rocks_env.h"

namespace tensorkeep::checkpoint {
namespace {

rocksdb::Options OptionsForOnePass(const RocksEnv& env) {
  rocksdb::BlockBasedTableOptions table;
  table.no_block_cache = true;
  rocksdb::Options options;
  options.env = env.without_threads();
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

// Walks one SST file's keys in order, deletions included.
class SstCursor {
 public:
  SstCursor(FileSystem& fs, std::filesystem::path path)
      : path_(std::move(path)), env_(fs), reader_(OptionsForOnePass(env_)) {}

  absl::Status Start() {
    TK_RETURN_IF_ERROR(Explain(reader_.Open(path_)));
    // The only way to see deletions in RocksDB 7.8 is to ask for a history, here of keys whose
    // timestamps are empty. Each key then ends with its sequence number and its type.
    rocksdb::ReadOptions options;
    options.iter_start_ts = &any_time_;
    entry_.reset(reader_.NewIterator(options));
    entry_->SeekToFirst();
    return Outcome();
  }

  bool valid() const { return entry_->Valid(); }

  absl::Status Next() {
    entry_->Next();
    return Outcome();
  }

  std::string_view key() const {
    const std::string_view with_suffix = entry_->key().ToStringView();
    return with_suffix.substr(0, with_suffix.size() - sizeof(rocksdb::SequenceNumber));
  }

  // Empty for a deletion.
  BlockBytes bytes() const {
    const rocksdb::Slice value = entry_->value();
    return std::as_bytes(std::span(value.data(), value.size()));
  }

 private:
  absl::Status Outcome() const { return valid() ? absl::OkStatus() : Explain(entry_->status()); }

  absl::Status Explain(const rocksdb::Status& status) const {
    TK_RETURN_IF_ERROR(env_.first_error());
    if (status.ok()) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat(path_.string(),
                                            status.IsPathNotFound() ? " is missing" : " is corrupt",
                                            " (", status.ToString(), ")"));
  }

  const std::filesystem::path path_;
  const rocksdb::Slice any_time_;
  RocksEnv env_;
  rocksdb::SstFileReader reader_;
  std::unique_ptr<rocksdb::Iterator> entry_;
};

// RocksDB numbers a database's files in the order in which it gets them.
std::pair<size_t, std::string_view> AgeOrder(const SavedFile& file) {
  return {file.name.size(), file.name};
}

std::vector<SavedFile> SstFilesByAge(const ShardFiles& shard) {
  std::vector<SavedFile> files = shard.files;
  std::erase_if(files, [](const SavedFile& file) { return !IsSst(file.name); });
  std::ranges::sort(files, {}, AgeOrder);
  return files;
}

// Visits each key once, in order, as the last file that has it does.
absl::Status VisitMerged(std::span<const std::unique_ptr<SstCursor>> files,
                         absl::FunctionRef<absl::Status(std::string_view, BlockBytes)> visit) {
  const auto comes_later = [&](size_t a, size_t b) {
    const int order = files[a]->key().compare(files[b]->key());
    return order != 0 ? order > 0 : a < b;
  };
  std::vector<size_t> heap;
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i]->valid()) heap.push_back(i);
  }
  std::ranges::make_heap(heap, comes_later);
  for (std::string last; !heap.empty();) {
    std::ranges::pop_heap(heap, comes_later);
    SstCursor& file = *files[heap.back()];
    if (file.key() != last) {
      last = file.key();
      TK_RETURN_IF_ERROR(visit(last, file.bytes()));
    }
    TK_RETURN_IF_ERROR(file.Next());
    if (file.valid()) {
      std::ranges::push_heap(heap, comes_later);
    } else {
      heap.pop_back();
    }
  }
  return absl::OkStatus();
}

bool FitsAsChange(const SavedTensor& tensor, const BlockLayout& layout, const StoredBlock& block) {
  if (tensor.spec.is_table()) {
    return block.partition == PartitionOfRow(block.id) &&
           (block.bytes.empty() || block.bytes.size() == tensor.BlockSize(layout.width()));
  }
  return block.partition == kDensePartition && block.id >= 0 && block.id < layout.slice_count() &&
         block.bytes.size() == tensor.BlockSize(layout.WidthOf(block.id));
}

}  // namespace

std::optional<std::vector<std::string>> AddedFiles(const ShardFiles& before,
                                                   const ShardFiles& after) {
  // A file's checksum covers its unique id, so only one database's states have files in common.
  const std::vector<SavedFile> earlier = SstFilesByAge(before);
  std::vector<std::string> added;
  size_t kept = 0;
  for (const SavedFile& file : SstFilesByAge(after)) {
    if (std::ranges::find(earlier, file) != earlier.end()) {
      ++kept;
    } else if (earlier.empty() || AgeOrder(file) <= AgeOrder(earlier.back())) {
      return std::nullopt;
    } else {
      added.push_back(file.name);
    }
  }
  // Only a merge takes files away, and it adds one. Otherwise `after` is the older state.
  if (kept == 0 || (kept < earlier.size() && added.empty())) return std::nullopt;
  return added;
}

absl::Status VisitAddedFiles(const CheckpointStore& store, const Manifest& manifest, int32_t shard,
                             std::span<const std::string> files, CheckpointReader::Visitor visit) {
  const std::filesystem::path folder = store.ShardDir(manifest.version, shard);
  std::vector<std::unique_ptr<SstCursor>> cursors;
  for (const std::string& name : files) {
    cursors.push_back(std::make_unique<SstCursor>(store.fs(), folder / name));
    TK_RETURN_IF_ERROR(cursors.back()->Start());
  }
  const auto misfit = [&] {
    return absl::DataLossError(folder.string() + " is corrupt: a block does not fit its manifest");
  };
  std::string name;  // Of the run of keys in hand.
  size_t index = 0;
  std::optional<BlockLayout> layout;  // Empty if the manifest does not list that name.
  return VisitMerged(cursors, [&](std::string_view encoded, BlockBytes bytes) {
    const std::optional<BlockKey> key = BlockKey::Decode(encoded);
    if (!key) return misfit();
    if (key->tensor != name) {
      name = key->tensor;
      const absl::StatusOr<size_t> listed = manifest.FindTensor(name);
      index = listed.value_or(0);
      layout.reset();
      if (listed.ok()) layout.emplace(manifest.tensors[index].spec);
    }
    if (!layout) return absl::OkStatus();
    const StoredBlock block{index, key->partition, key->id, bytes};
    const bool fits = FitsAsChange(manifest.tensors[index], *layout, block) &&
                      layout->ShardOf(block.id, manifest.settings.shard_count) == shard;
    return fits ? visit(block) : misfit();
  });
}

}  // namespace tensorkeep::checkpoint
