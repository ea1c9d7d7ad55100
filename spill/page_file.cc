#include "spill/page_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "core/hash.h"
#include "spill/folder.h"

namespace tensorkeep::spill {
namespace {

constexpr size_t kSectorBytes = 4096;  // What direct I/O may ask addresses to be multiples of.
constexpr size_t kChecksumBytes = sizeof(uint64_t);
constexpr size_t kExtentBytes = 128 << 10;
constexpr size_t kBytesAtOnce = BatchIo::kMostTransfers * kSectorBytes;

// Memory for direct I/O, which is not cleared. It is aligned here, since glibc's aligned
// allocations do not reuse each other's space, and so make the heap grow.
class SectorBuffer {
 public:
  explicit SectorBuffer(size_t bytes)
      : memory_(std::make_unique_for_overwrite<char[]>(bytes + kSectorBytes)) {
  }  // NOLINT(*-c-arrays)

  char* data() const {
    return memory_.get() + (-reinterpret_cast<uintptr_t>(memory_.get()) % kSectorBytes);
  }

 private:
  std::unique_ptr<char[]> memory_;  // NOLINT(*-c-arrays)
};

// The smallest that wastes no more than an eighth, or else holds just one record.
size_t PageBytesFor(size_t record_bytes) {
  size_t bytes = kSectorBytes;
  while (bytes < kChecksumBytes + record_bytes ||
         (bytes - kChecksumBytes) % record_bytes > bytes / 8) {
    bytes += kSectorBytes;
  }
  return bytes;
}

}  // namespace

PageFile::Run::Run(std::shared_ptr<PageFile> file)
    : file_(std::move(file)), number_(file_->volume_.next_number++) {}

PageFile::Run::~Run() { file_->Free(extents_); }

PageAddress PageFile::Run::operator[](size_t page) const {
  const size_t length = file_->pages_per_extent_;
  return {static_cast<uint32_t>((extents_[page / length] * length) + (page % length)),
          HashCombine(number_, page)};
}

absl::Status PageFile::Run::MakeRoom(size_t pages) {
  while (extents_.size() * file_->pages_per_extent_ < pages) {
    TK_ASSIGN_OR_RETURN(const uint32_t extent, file_->TakeExtent());
    extents_.push_back(extent);
  }
  return absl::OkStatus();
}

PageFile::PageFile(Volume& volume, size_t record_bytes)
    : volume_(volume),
      path_(volume.folder / absl::StrCat(volume.next_number++, Folder::kExtension)),
      record_bytes_(record_bytes),
      page_bytes_(PageBytesFor(record_bytes)),
      records_per_page_((page_bytes_ - kChecksumBytes) / record_bytes),
      pages_per_extent_(std::max<size_t>(1, kExtentBytes / page_bytes_)) {}

PageFile::~PageFile() {
  volume_.bytes -= static_cast<int64_t>(extents_ - holes_.size()) * extent_bytes();
  unlink(path_.c_str());
}

size_t PageFile::pages_at_once() const { return std::max<size_t>(1, kBytesAtOnce / page_bytes_); }

absl::StatusOr<uint32_t> PageFile::TakeExtent() {
  const base::MutexLock lock(mutex_);
  if (file_.get() < 0) {
    file_ =
        base::UniqueDescriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (file_.get() < 0) return absl::ErrnoToStatus(errno, path_.string());
    fcntl(file_.get(), F_SETFL, O_DIRECT);
  }
  // It could go on, but would fill the disk with a file that nobody can see.
  if (struct stat info{}; fstat(file_.get(), &info) != 0 || info.st_nlink == 0) {
    return absl::DataLossError(path_.string() + " has been deleted");
  }
  std::vector<uint32_t>& free = spare_.empty() ? holes_ : spare_;
  if (spare_.empty()) volume_.bytes += extent_bytes();
  if (!free.empty()) {
    const uint32_t extent = free.back();
    free.pop_back();
    return extent;
  }
  if ((extents_ + size_t{1}) * pages_per_extent_ > UINT32_MAX) {
    return absl::ResourceExhaustedError("a table has 16 TiB on one shard; use more shards");
  }
  // A write that makes a file longer is not asynchronous.
  if (ftruncate(file_.get(), (extents_ + 1) * extent_bytes()) != 0) {
    return absl::ErrnoToStatus(errno, path_.string());
  }
  return extents_++;
}

void PageFile::Free(std::span<const uint32_t> extents) {
  const base::MutexLock lock(mutex_);
  spare_.insert(spare_.end(), extents.rbegin(), extents.rend());
  const size_t used = extents_ - holes_.size() - spare_.size();
  while (spare_.size() > used / 8 &&
         fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                   spare_.back() * extent_bytes(), extent_bytes()) == 0) {
    holes_.push_back(spare_.back());
    spare_.pop_back();
    volume_.bytes -= extent_bytes();
  }
}

uint64_t PageFile::ChecksumOf(const char* page, PageAddress address) const {
  return HashText({page + kChecksumBytes, page_bytes_ - kChecksumBytes}, address.seed);
}

std::vector<BatchIo::Transfer> PageFile::TransfersOf(std::span<const PageAddress> pages,
                                                     char* buffer) const {
  std::vector<BatchIo::Transfer> transfers;
  transfers.reserve(pages.size());
  for (size_t i = 0; i < pages.size(); ++i) {
    if (i > 0 && pages[i].page == pages[i - 1].page + 1) {
      std::span<char>& bytes = transfers.back().bytes;
      bytes = {bytes.data(), bytes.size() + page_bytes_};
    } else {
      transfers.push_back({pages[i].page * page_bytes_, {buffer + (i * page_bytes_), page_bytes_}});
    }
  }
  return transfers;
}

absl::Status PageFile::Read(std::span<const PageAddress> pages,
                            absl::FunctionRef<absl::Status(size_t, const char*)> visit) const {
  if (pages.empty()) return absl::OkStatus();
  const SectorBuffer buffer(std::min(pages.size(), pages_at_once()) * page_bytes_);
  for (size_t first = 0; first < pages.size(); first += pages_at_once()) {
    const auto some = pages.subspan(first, std::min(pages_at_once(), pages.size() - first));
    TK_RETURN_IF_ERROR(volume_.io.Read(file_.get(), TransfersOf(some, buffer.data())));
    for (size_t i = 0; i < some.size(); ++i) {
      const char* const page = buffer.data() + (i * page_bytes_);
      const uint64_t checksum = ChecksumOf(page, some[i]);
      if (std::memcmp(page, &checksum, kChecksumBytes) != 0) {
        return absl::DataLossError(
            absl::StrCat(path_.string(), " is damaged at byte ", some[i].page * page_bytes_));
      }
      TK_RETURN_IF_ERROR(visit(first + i, page + kChecksumBytes));
    }
  }
  return absl::OkStatus();
}

absl::Status PageFile::Write(std::span<const PageAddress> pages,
                             absl::FunctionRef<std::span<const char>(size_t)> records_of) {
  if (pages.empty()) return absl::OkStatus();
  const SectorBuffer buffer(std::min(pages.size(), pages_at_once()) * page_bytes_);
  for (size_t first = 0; first < pages.size(); first += pages_at_once()) {
    const auto some = pages.subspan(first, std::min(pages_at_once(), pages.size() - first));
    for (size_t i = 0; i < some.size(); ++i) {
      char* const page = buffer.data() + (i * page_bytes_);
      std::fill(std::ranges::copy(records_of(first + i), page + kChecksumBytes).out,
                page + page_bytes_, 0);
      const uint64_t checksum = ChecksumOf(page, some[i]);
      std::memcpy(page, &checksum, kChecksumBytes);
    }
    TK_RETURN_IF_ERROR(volume_.io.Write(file_.get(), TransfersOf(some, buffer.data())));
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::spill
