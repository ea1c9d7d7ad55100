#include "master/feed/data_folder.h"

#include <absl/strings/match.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "base/descriptor.h"
#include "core/hash.h"
#include "data/read/patterns.h"
#include "s3/location.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kDiskPause = absl::Milliseconds(200);
constexpr absl::Duration kBucketPause = absl::Seconds(1);
constexpr int kPausesPerListing = 4;  // So that a large folder takes a fifth of a core at most.
constexpr absl::Duration kQuietTime = absl::Seconds(1);

bool IsTemporaryName(const data::ListedFile& file) {
  constexpr std::array kEndings = {".tmp",     ".temp",       ".part",
                                   ".partial", ".inprogress", "._COPYING_"};
  return data::IsBookkeeping(std::filesystem::path(file.path).filename()) ||
         std::ranges::any_of(kEndings, [&](const char* ending) {
           return absl::EndsWithIgnoreCase(file.path, ending);
         });
}

// The kernel refuses a read lease on a file that a process has open to write. It tells only the
// file's owner, and NFS refuses for reasons of its own.
bool IsOpenToWrite(const std::string& path) {
  const base::UniqueDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct statfs volume {};
  if (fstatfs(file.get(), &volume) != 0 || volume.f_type == NFS_SUPER_MAGIC) return false;
  // A writer that came while the lease lasts would otherwise end this process with SIGIO.
  if (fcntl(file.get(), F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  fcntl(file.get(), F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace

absl::Status DataFolder::Check() {
  for (const std::string& pattern : patterns_) {
    if (s3::IsUrl(pattern) || pattern.find_first_of("*?[{") != std::string::npos) continue;
    TK_RETURN_IF_ERROR(data::DescribeFile(pattern).status());
  }
  return List({}).status();
}

absl::StatusOr<std::vector<data::ListedFile>> DataFolder::List(const std::stop_token& stop) {
  const absl::Time start = absl::Now();
  absl::StatusOr<std::vector<data::ListedFile>> files = ListEachPattern(stop);
  listed_ = absl::Now();
  pause_ = std::max(std::ranges::any_of(patterns_, s3::IsUrl) ? kBucketPause : kDiskPause,
                    kPausesPerListing * (listed_ - start));
  earlier_sightings_ = std::exchange(sightings_, {});
  return files;
}

absl::StatusOr<std::vector<data::ListedFile>> DataFolder::ListEachPattern(
    const std::stop_token& stop) {
  const auto goes_on = [&stop](uint64_t) {
    return stop.stop_requested() ? absl::CancelledError("the job is ending") : absl::OkStatus();
  };
  std::vector<data::ListedFile> files;
  absl::flat_hash_map<std::string, uint64_t> pattern_of;
  for (size_t i = 0; i < patterns_.size(); ++i) {
    TK_ASSIGN_OR_RETURN(std::vector<data::ListedFile> found,
                        data::ListPresentFiles({patterns_[i]}, buckets_, goes_on));
    for (data::ListedFile& file : found) {
      if (IsTemporaryName(file) || !pattern_of.emplace(file.path, i).second) continue;
      files.push_back(std::move(file));
    }
  }
  pattern_of_ = std::move(pattern_of);
  return files;
}

uint64_t DataFolder::Inode(const std::string& path) {
  struct statx found {};
  if (s3::IsUrl(path) || statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &found) != 0) {
    return 0;
  }
  // A deleted file's number goes to the next new one.
  return HashCombine(HashCombine(found.stx_ino, found.stx_btime.tv_sec), found.stx_btime.tv_nsec);
}

bool DataFolder::IsComplete(const data::ListedFile& file) {
  if (s3::IsUrl(file.path)) return true;
  // By this machine's clock, as a file's time may be another's, or the original's.
  const auto earlier = earlier_sightings_.find(file.path);
  const bool is_same =
      earlier != earlier_sightings_.end() && earlier->second.attributes == file.attributes;
  const absl::Time since = is_same ? earlier->second.since : listed_;
  sightings_[file.path] = {file.attributes, since};
  return file.attributes.size > 0 && listed_ - since >= kQuietTime && !IsOpenToWrite(file.path);
}

absl::StatusOr<data::FileAttributes> DataFolder::Describe(const std::string& path) {
  return s3::IsUrl(path) ? buckets_.Describe(path) : data::DescribeFile(path);
}

absl::StatusOr<uint64_t> DataFolder::Hash(const data::ListedFile& file, uint64_t bytes) {
  if (s3::IsUrl(file.path)) return static_cast<uint64_t>(file.attributes.modified_ns);
  constexpr uint64_t kPieceBytes = 1 << 20;
  TK_ASSIGN_OR_RETURN(const data::InputFile input, data::InputFile::Open(file.path));
  uint64_t hash = 0;
  std::string piece;
  for (uint64_t offset = 0; offset < bytes; offset += piece.size()) {
    piece.resize(std::min(kPieceBytes, bytes - offset));
    TK_RETURN_IF_ERROR(input.bytes().ReadAt(offset, piece));
    hash = HashText(piece, hash);
  }
  TK_RETURN_IF_ERROR(input.CheckUnchanged(file.attributes));
  return hash;
}

}  // namespace tensorkeep::master
