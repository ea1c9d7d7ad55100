#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "spill/id_filter.h"
#include "spill/page_file.h"
#include "spill/record.h"

namespace tensorkeep::spill {

// Records in the order of their keys. Memory holds only each page's first key, and a filter. Once
// it is finished, it is constant, and so thread-safe.
class SortedRun {
 public:
  struct Page {
    PageAddress address;
    size_t records = 0;
  };

  explicit SortedRun(const std::shared_ptr<PageFile>& file) : file_(*file), run_(file) {}

  // As Record::Store. Keys ascend.
  absl::Status Add(Key key, const void* value);
  absl::Status Finish();

  size_t size() const { return records_; }
  // The one page that may have the key.
  std::optional<Page> PageOf(Key key) const;
  // Visits the partitions from `begin` up to `end`, until that fails.
  absl::Status Scan(int32_t begin, int32_t end,
                    absl::FunctionRef<absl::Status(Key, Record)> visit) const;

 private:
  absl::Status Flush();
  // How many pages start with this key or an earlier one.
  size_t PagesUpTo(Key key) const;
  size_t RecordsIn(size_t page) const;

  PageFile& file_;
  PageFile::Run run_;
  size_t records_ = 0;
  // By page. Apart, as a Key has padding.
  std::vector<int16_t> first_partitions_;
  std::vector<int64_t> first_ids_;
  IdFilter filter_;

  // Until it is finished.
  std::vector<int64_t> ids_;
  std::vector<char> unwritten_;
  size_t written_pages_ = 0;
};

}  // namespace tensorkeep::spill
