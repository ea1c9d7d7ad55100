#include "spill/database.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "core/placement.h"

namespace tensorkeep::spill {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

// The space, the partition and the id, each big-endian.
class Key {
 public:
  Key(Space space, int64_t id) : Key(space, PartitionOfHash(HashId(id)), id) {}
  static Key StartOf(Space space, int32_t partition) { return {space, partition, INT64_MIN}; }

  static int64_t IdIn(const rocksdb::Slice& key) {
    uint64_t id = 0;
    for (size_t i = kIdOffset; i < key.size(); ++i) id = (id << 8) | static_cast<uint8_t>(key[i]);
    return static_cast<int64_t>(id ^ kSignBit);
  }

  rocksdb::Slice slice() const { return {bytes_.data(), bytes_.size()}; }

 private:
  static constexpr size_t kIdOffset = 6;

  Key(Space space, int32_t partition, int64_t id) {
    Store((uint64_t{space} << 16) | static_cast<uint64_t>(partition), 0, kIdOffset);
    Store(static_cast<uint64_t>(id) ^ kSignBit, kIdOffset, bytes_.size());
  }

  void Store(uint64_t value, size_t begin, size_t end) {
    for (size_t i = end; i-- > begin; value >>= 8) bytes_[i] = static_cast<char>(value);
  }

  std::array<char, kIdOffset + sizeof(int64_t)> bytes_;
};

absl::Status FromRocks(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return status.IsCorruption() ? absl::DataLossError(status.ToString())
                               : absl::UnknownError(status.ToString());
}

class NoLog final : public rocksdb::Logger {
 public:
  NoLog() : Logger(rocksdb::InfoLogLevel::HEADER_LEVEL) {}

  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*values*/) override {}
};

bool HasDirectIo(const std::filesystem::path& folder) {
  const std::filesystem::path probe = folder / "probe";
  const int flags = O_WRONLY | O_CREAT | O_DIRECT | O_CLOEXEC;
  return base::UniqueDescriptor(open(probe.c_str(), flags, 0600)).get() >= 0;
}

// A row costs one read of one page. The index and the filters are always in memory, and no block
// is: the shard caches rows, of which a page has only one that is wanted.
rocksdb::BlockBasedTableOptions TableOptions() {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;
  table.checksum = rocksdb::kXXH3;
  table.no_block_cache = true;
  table.block_size = 4 << 10;
  table.block_align = true;
  table.index_block_restart_interval = 16;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(9));
  table.optimize_filters_for_memory = true;
  return table;
}

rocksdb::Options OptionsFor(const std::filesystem::path& folder, uint64_t memory_budget) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.info_log = std::make_shared<NoLog>();
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(TableOptions()));
  options.compression = rocksdb::kNoCompression;
  options.use_direct_reads = options.use_direct_io_for_flush_and_compaction = HasDirectIo(folder);
  options.write_buffer_size = std::clamp<uint64_t>(memory_budget / 32, 1 << 20, 256 << 20);
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  options.allow_concurrent_memtable_write = false;
  options.target_file_size_base = std::clamp<uint64_t>(memory_budget / 8, 4 << 20, 256 << 20);
  // Old copies of rows take up to a third more room.
  options.level_compaction_dynamic_level_bytes = true;
  options.max_bytes_for_level_multiplier = 4;
  options.level0_file_num_compaction_trigger = 8;
  options.max_bytes_for_level_base = 16 * options.write_buffer_size;
  options.compaction_readahead_size = std::clamp<uint64_t>(memory_budget / 1024, 64 << 10, 2 << 20);
  options.max_background_jobs = 2;
  options.max_bgerror_resume_count = 0;
  options.avoid_flush_during_shutdown = true;
  options.stats_dump_period_sec = options.stats_persist_period_sec = 0;
  options.max_manifest_file_size = 1 << 20;
  return options;
}

}  // namespace

bool Precedes(int64_t a, int64_t b) {
  return std::pair(PartitionOfHash(HashId(a)), a) < std::pair(PartitionOfHash(HashId(b)), b);
}

absl::StatusOr<std::unique_ptr<Database>> Database::Create(const std::filesystem::path& folder,
                                                           uint64_t memory_budget) {
  std::conditional_t<ROCKSDB_MAJOR >= 10, std::unique_ptr<rocksdb::DB>, rocksdb::DB*> db{};
  TK_RETURN_IF_ERROR(FromRocks(rocksdb::DB::Open(OptionsFor(folder, memory_budget), folder, &db)));
  return std::make_unique<Database>(std::unique_ptr<rocksdb::DB>(std::move(db)));
}

Database::Database(std::unique_ptr<rocksdb::DB> db) : db_(std::move(db)) {}
Database::~Database() = default;

Database::Snapshot Database::TakeSnapshot() const {
  return {db_->GetSnapshot(),
          [this](const rocksdb::Snapshot* taken) { db_->ReleaseSnapshot(taken); }};
}

uint64_t Database::NewestFile() const {
  std::vector<rocksdb::LiveFileMetaData> files;
  db_->GetLiveFilesMetaData(&files);
  uint64_t newest = 0;
  for (const rocksdb::LiveFileMetaData& file : files) newest = std::max(newest, file.file_number);
  return newest;
}

uint64_t Database::disk_bytes() const {
  uint64_t bytes = 0;
  db_->GetIntProperty(rocksdb::DB::Properties::kTotalSstFilesSize, &bytes);
  return bytes;
}

absl::Status Database::Write(std::span<const int64_t> ids,
                             absl::FunctionRef<Space(int64_t)> space_of,
                             absl::FunctionRef<std::optional<std::string_view>(size_t)> value_of) {
  constexpr size_t kBatchBytes = 256 << 10;
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  rocksdb::WriteBatch batch;
  for (size_t i = 0; i < ids.size(); ++i) {
    const Key key(space_of(ids[i]), ids[i]);
    const std::optional<std::string_view> value = value_of(i);
    TK_RETURN_IF_ERROR(
        FromRocks(value ? batch.Put(key.slice(), *value) : batch.Delete(key.slice())));
    if (batch.GetDataSize() < kBatchBytes && i + 1 < ids.size()) continue;
    TK_RETURN_IF_ERROR(FromRocks(db_->Write(options, &batch)));
    batch.Clear();
  }
  return absl::OkStatus();
}

absl::Status Database::Get(const Snapshot& at, Space space, std::span<const int64_t> ids,
                           absl::FunctionRef<void(size_t, std::string_view)> found) const {
  std::vector<Key> keys;
  std::vector<rocksdb::Slice> slices;
  keys.reserve(ids.size());
  slices.reserve(ids.size());
  for (const int64_t id : ids) slices.push_back(keys.emplace_back(space, id).slice());
  std::vector<rocksdb::PinnableSlice> values(ids.size());
  std::vector<rocksdb::Status> outcomes(ids.size());
  rocksdb::ReadOptions options;
  options.snapshot = at.get();
  db_->MultiGet(options, db_->DefaultColumnFamily(), ids.size(), slices.data(), values.data(),
                outcomes.data(), /*sorted_input=*/true);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (outcomes[i].IsNotFound()) continue;
    TK_RETURN_IF_ERROR(FromRocks(outcomes[i]));
    found(i, values[i].ToStringView());
  }
  return absl::OkStatus();
}

absl::Status Database::Scan(const Snapshot& at, Space space, int32_t partition, uint64_t after_file,
                            absl::FunctionRef<void(int64_t, std::string_view)> visit) const {
  const Key end = Key::StartOf(space, partition + 1);
  const rocksdb::Slice bound = end.slice();
  rocksdb::ReadOptions options;
  options.snapshot = at.get();
  options.iterate_upper_bound = &bound;
  if (after_file > 0) {
    options.table_filter = [after_file](const rocksdb::TableProperties& file) {
      return file.orig_file_number > after_file;
    };
  }
  const std::unique_ptr<rocksdb::Iterator> cursor(db_->NewIterator(options));
  for (cursor->Seek(Key::StartOf(space, partition).slice()); cursor->Valid(); cursor->Next()) {
    visit(Key::IdIn(cursor->key()), cursor->value().ToStringView());
  }
  return FromRocks(cursor->status());
}

absl::Status Database::Clear(Space space) {
  const Key first = Key::StartOf(space, 0);
  const Key last = Key::StartOf(space, kPartitionCount);
  const rocksdb::Slice begin = first.slice();
  const rocksdb::Slice end = last.slice();
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  TK_RETURN_IF_ERROR(FromRocks(db_->DeleteRange(options, db_->DefaultColumnFamily(), begin, end)));
  rocksdb::CompactRangeOptions compaction;
  compaction.exclusive_manual_compaction = false;
  return FromRocks(db_->CompactRange(compaction, &begin, &end));
}

Database::Loader::Loader(Database& database, Space space)
    : db_(*database.db_),
      space_(space),
      file_bytes_(db_.GetOptions().target_file_size_base),
      path_(db_.GetName() + "/loading"),
      file_(std::make_unique<rocksdb::SstFileWriter>(rocksdb::EnvOptions(), db_.GetOptions())) {}

Database::Loader::~Loader() = default;

absl::Status Database::Loader::Add(int64_t id, std::string_view value) {
  if (bytes_ == 0) TK_RETURN_IF_ERROR(FromRocks(file_->Open(path_)));
  bytes_ += sizeof(Key) + value.size();
  return FromRocks(file_->Put(Key(space_, id).slice(), value));
}

absl::Status Database::Loader::Finish() {
  if (bytes_ == 0) return absl::OkStatus();
  TK_RETURN_IF_ERROR(FromRocks(file_->Finish()));
  rocksdb::IngestExternalFileOptions options;
  options.move_files = true;
  options.write_global_seqno = false;
  return FromRocks(db_.IngestExternalFile({path_}, options));
}

}  // namespace tensorkeep::spill
