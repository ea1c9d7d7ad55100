#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "spill/page_file.h"
#include "spill/record.h"

namespace tensorkeep::spill {

// Records in the order of their writing, numbered from 0. Memory holds half of each one's hash, and
// the records that are not on disk yet. Needs a lock of its owner's; const methods may run in
// parallel.
class RecordLog {
 public:
  // Where a record is: in memory, until the next change, or else on disk.
  struct Place {
    const char* bytes = nullptr;
    PageAddress page;
    size_t offset = 0;
  };

  explicit RecordLog(const std::shared_ptr<PageFile>& file) : file_(*file), run_(file) {}

  uint64_t number() const { return run_.number(); }
  uint32_t size() const { return size_; }

  // As Record::Store.
  void Add(int64_t id, const void* value);

  // The latest record before `end` that may be the id's.
  std::optional<uint32_t> Find(int64_t id, uint32_t end) const;
  // Those from `first` up to `end` in the partitions from `begin_partition` up to `end_partition`,
  // in order.
  std::vector<uint32_t> Select(int32_t begin_partition, int32_t end_partition, uint32_t first,
                               uint32_t end) const;
  Place PlaceOf(uint32_t record) const;

  // Appends the pages that are full and not on disk, and their records. Write them, and then call
  // Written() before any other change.
  absl::Status TakeFullPages(std::vector<PageAddress>& pages,
                             std::vector<std::span<const char>>& records);
  void Written();

 private:
  // The hash's high half, which starts with the partition, and then the record's number.
  using Entry = uint64_t;

  size_t page_bytes() const { return file_.records_per_page() * file_.record_bytes(); }

  PageFile& file_;
  PageFile::Run run_;
  uint32_t size_ = 0;
  size_t written_pages_ = 0;
  std::vector<char> unwritten_;
  // Both are sorted. The second is short, so that an insertion moves little.
  std::vector<Entry> older_;
  std::vector<Entry> newer_;
};

}  // namespace tensorkeep::spill
