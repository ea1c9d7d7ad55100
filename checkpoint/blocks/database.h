#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/blocks/block.h"
#include "checkpoint/blocks/rocks_env.h"
#include "checkpoint/file_system.h"
#include "tensorkeep/status.h"

namespace rocksdb {
class DB;
class SstFileWriter;
}  // namespace rocksdb

// The little of RocksDB that this folder uses, with its options and without its headers.
namespace tensorkeep::checkpoint {

// One shard's keys and values. Its bottom level is a full save, and those above hold increments.
// Const methods are thread-safe. After an error in any other, discard it.
class Database {
 public:
  static absl::StatusOr<std::unique_ptr<Database>> Create(FileSystem& fs,
                                                          const std::filesystem::path& directory);
  static absl::StatusOr<std::unique_ptr<Database>> OpenReadOnly(
      FileSystem& fs, const std::filesystem::path& directory, int max_open_files);
  ~Database();

  // Moves SST files in, over what is there.
  absl::Status Ingest(const std::vector<std::string>& files);

  // The files that every scan has to hold open.
  size_t CountOverlappingFiles() const;

  // Rewrites the increments as one, leaving the full save alone. Returns the bytes written.
  absl::StatusOr<uint64_t> MergeIncrements();

  // Makes a new directory into a copy that shares the SST files. Only those are synced.
  // `fallback` is given each file that cannot be linked, and must sync what it writes.
  absl::Status LinkInto(const std::filesystem::path& directory, RocksEnv::LinkFallback fallback);

  // Calls found(i, value) for each of the ascending keys that exists, until that fails.
  absl::Status Get(std::span<const std::string> keys,
                   absl::FunctionRef<absl::Status(size_t, BlockBytes)> found) const;

  // Visits the keys in [begin, end), for as long as `visit` returns true.
  absl::Status Scan(std::string_view begin, std::string_view end,
                    absl::FunctionRef<bool(std::string_view, BlockBytes)> visit) const;

 private:
  Database(FileSystem& fs, std::filesystem::path directory);

  // RocksDB does not always say which file is damaged.
  absl::Status NameDamagedFile(const absl::Status& error) const;

  FileSystem& fs_;
  const std::filesystem::path directory_;
  RocksEnv env_;
  std::unique_ptr<rocksdb::DB> db_;
};

// Writes one file for Database::Ingest. Keys must ascend.
class SstWriter {
 public:
  static absl::StatusOr<std::unique_ptr<SstWriter>> Create(FileSystem& fs,
                                                           const std::filesystem::path& path,
                                                           bool increment);
  ~SstWriter();

  absl::Status Put(std::string_view key, BlockBytes value);
  absl::Status Delete(std::string_view key);
  // Syncs the file, and returns its size.
  absl::StatusOr<uint64_t> Finish();

 private:
  SstWriter(FileSystem& fs, std::filesystem::path path, bool increment);

  const std::filesystem::path path_;
  RocksEnv env_;
  const std::unique_ptr<rocksdb::SstFileWriter> writer_;
};

inline bool IsSst(std::string_view name) { return name.ends_with(".sst"); }

// Reads the whole file against its own checksums.
absl::Status VerifySst(FileSystem& fs, const std::filesystem::path& path);

}  // namespace tensorkeep::checkpoint
