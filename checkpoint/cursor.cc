#include "checkpoint/cursor.h"

#include <rocksdb/sst_file_reader.h>
#include <rocksdb/table.h>

#include <algorithm>

#include "checkpoint/rocks_env.h"

namespace tensorkeep {
namespace {

rocksdb::Options OptionsForOnePass(const RocksEnv& env) {
  rocksdb::BlockBasedTableOptions table;
  table.no_block_cache = true;
  rocksdb::Options options;
  options.env = env.without_threads();
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

class RocksSstCursor final : public SstCursor {
 public:
  RocksSstCursor(FileSystem& fs, std::filesystem::path path)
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

  bool valid() const override { return entry_->Valid(); }

  absl::Status Next() override {
    entry_->Next();
    return Outcome();
  }

  std::string_view key() const override {
    const std::string_view with_suffix = entry_->key().ToStringView();
    return with_suffix.substr(0, with_suffix.size() - sizeof(rocksdb::SequenceNumber));
  }

  BlockBytes bytes() const override {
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

}  // namespace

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

absl::StatusOr<std::unique_ptr<SstCursor>> SstCursor::Open(FileSystem& fs,
                                                           const std::filesystem::path& path) {
  auto cursor = std::make_unique<RocksSstCursor>(fs, path);
  TK_RETURN_IF_ERROR(cursor->Start());
  return cursor;
}

}  // namespace tensorkeep
