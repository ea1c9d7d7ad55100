#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tensorkeep/status.h"

namespace rocksdb {
class DB;
class Snapshot;
class SstFileWriter;
}  // namespace rocksdb

namespace tensorkeep::spill {

// Keeps one table's ids apart from all others'.
using Space = uint32_t;

// Whether `a` is stored before `b`: by partition, and then by id.
bool Precedes(int64_t a, int64_t b);

// Values by space and id, in RocksDB, past the page cache. It has no log, as no process ever opens
// another's. Every read is checked against a checksum. Thread-safe.
class Database {
 public:
  // Null is the present state. One must not outlive its database.
  using Snapshot = std::shared_ptr<const rocksdb::Snapshot>;
  class Loader;

  // Its buffers are a share of `memory_budget`. Beside them it takes about 2 bytes for each id.
  static absl::StatusOr<std::unique_ptr<Database>> Create(const std::filesystem::path& folder,
                                                          uint64_t memory_budget);
  explicit Database(std::unique_ptr<rocksdb::DB> db);  // Use Create.
  ~Database();

  Snapshot TakeSnapshot() const;
  // Files up to this number hold nothing that is written from now on.
  uint64_t NewestFile() const;
  uint64_t disk_bytes() const;

  // An id without a value is deleted.
  absl::Status Write(std::span<const int64_t> ids, absl::FunctionRef<Space(int64_t id)> space_of,
                     absl::FunctionRef<std::optional<std::string_view>(size_t)> value_of);

  // Calls found(i, value) for each ids[i] that has one. The ids are in their stored order.
  absl::Status Get(const Snapshot& at, Space space, std::span<const int64_t> ids,
                   absl::FunctionRef<void(size_t, std::string_view)> found) const;

  // Visits a partition by ascending id, without the files up to the number `after_file`.
  absl::Status Scan(const Snapshot& at, Space space, int32_t partition, uint64_t after_file,
                    absl::FunctionRef<void(int64_t, std::string_view)> visit) const;

  // Deletes a space, and waits until its files have gone.
  absl::Status Clear(Space space);

 private:
  const std::unique_ptr<rocksdb::DB> db_;
};

// Writes a file's worth of ids, in their stored order, that lie after all that the database has. So
// the file goes to the last level, and is never rewritten on its way. One at a time.
class Database::Loader {
 public:
  Loader(Database& database, Space space);
  ~Loader();

  absl::Status Add(int64_t id, std::string_view value);
  bool is_full() const { return bytes_ >= file_bytes_; }
  absl::Status Finish();

 private:
  rocksdb::DB& db_;
  const Space space_;
  const uint64_t file_bytes_;
  const std::string path_;
  const std::unique_ptr<rocksdb::SstFileWriter> file_;
  uint64_t bytes_ = 0;
};

}  // namespace tensorkeep::spill
