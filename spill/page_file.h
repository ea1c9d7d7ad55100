#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "base/descriptor.h"
#include "base/mutex.h"
#include "spill/batch_io.h"
#include "tensorkeep/status.h"

namespace tensorkeep::spill {

// What all of one process's files share.
struct Volume {
  std::filesystem::path folder;
  BatchIo io;
  std::atomic<uint64_t> next_number = 1;
  std::atomic<int64_t> bytes = 0;  // That its files take.
};

struct PageAddress {
  uint32_t page = 0;
  uint64_t seed = 0;  // Of its checksum. No other contents of the page have had it.

  bool operator==(const PageAddress&) const = default;
};

// A scratch file of pages, each with the same number of records of one size, and a checksum. It is
// read and written past the page cache, where the file system can. Thread-safe.
class PageFile {
 public:
  // Pages that are written once each, in order. It gives them back when it ends. Needs a lock of
  // its owner's.
  class Run {
   public:
    explicit Run(std::shared_ptr<PageFile> file);
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run();

    uint64_t number() const { return number_; }
    // Room for a page must have been made.
    PageAddress operator[](size_t page) const;
    absl::Status MakeRoom(size_t pages);

   private:
    const std::shared_ptr<PageFile> file_;
    const uint64_t number_;
    std::vector<uint32_t> extents_;
  };

  // Makes no file until the first write.
  PageFile(Volume& volume, size_t record_bytes);
  PageFile(const PageFile&) = delete;
  PageFile& operator=(const PageFile&) = delete;
  ~PageFile();

  size_t record_bytes() const { return record_bytes_; }
  size_t records_per_page() const { return records_per_page_; }
  size_t pages_at_once() const;

  // Calls visit(i, records) for each page in turn, until that fails.
  absl::Status Read(std::span<const PageAddress> pages,
                    absl::FunctionRef<absl::Status(size_t, const char*)> visit) const;
  // records_of(i) has at most a page's worth.
  absl::Status Write(std::span<const PageAddress> pages,
                     absl::FunctionRef<std::span<const char>(size_t)> records_of);

 private:
  absl::StatusOr<uint32_t> TakeExtent();
  void Free(std::span<const uint32_t> extents);
  int64_t extent_bytes() const { return static_cast<int64_t>(pages_per_extent_ * page_bytes_); }
  uint64_t ChecksumOf(const char* page, PageAddress address) const;
  std::vector<BatchIo::Transfer> TransfersOf(std::span<const PageAddress> pages,
                                             char* buffer) const;

  Volume& volume_;
  const std::filesystem::path path_;
  const size_t record_bytes_;
  const size_t page_bytes_;
  const size_t records_per_page_;
  const size_t pages_per_extent_;
  base::UniqueDescriptor file_{-1};  // Set before any page has an address.

  base::Mutex mutex_;
  uint32_t extents_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<uint32_t> spare_ ABSL_GUARDED_BY(mutex_);  // Free, and quicker to write than a hole.
  std::vector<uint32_t> holes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::spill
