#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "tensorkeep/status.h"

namespace rocksdb {
class DB;
}

// What a table that spills is measured against.
namespace tensorkeep::bench {

// Random 4 KiB reads of one file, past the page cache, 64 at a time through the kernel's own queue.
class BareReads {
 public:
  static absl::StatusOr<BareReads> Make(const std::filesystem::path& path);

  absl::Status Read(size_t count);

 private:
  explicit BareReads(base::UniqueDescriptor file) : file_(std::move(file)) {}

  base::UniqueDescriptor file_;
  uint64_t context_ = 0;  // It goes with the process.
  uint64_t reads_ = 0;
};

// Rows with Adagrad state in RocksDB alone, past the page cache, in this process.
class PlainRocks {
 public:
  // Table t has the ids of the rows below rows[t]. Its caches and buffers take `memory`.
  static absl::StatusOr<PlainRocks> Make(const std::filesystem::path& path,
                                         std::span<const size_t> rows, uint64_t memory);

  // One MultiGet of the distinct ids of all tables, and one WriteBatch.
  absl::Status Step(std::span<const std::vector<int64_t>> ids_by_table, float gradient);
  // Lets its flushes and compactions end, and starts no others before the next step.
  absl::Status Pause();

 private:
  std::shared_ptr<rocksdb::DB> db_;
  bool paused_ = false;
};

}  // namespace tensorkeep::bench
