#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file_system.h"
#include "base/mutex.h"
#include "s3/bucket.h"
#include "s3/lease.h"
#include "s3/location.h"
#include "s3/reading.h"

namespace tensorkeep::s3 {

// The objects below one prefix, as files with paths such as s3://BUCKET/PREFIX/NAME. All other
// paths go to another file system. In the bucket there are no renames, links or locks, and Create
// cannot write over a file. A folder is there while it has a file, and one that is not there lists
// as empty. Files must not outlive it.
class BucketFileSystem final : public base::FileSystem {
 public:
  // Makes no call. `others` must outlive it.
  BucketFileSystem(Location root, base::FileSystem& others);

  // Takes the prefix's lease, without which no later change is then made. Aborts the uploads that
  // earlier holders left in the folder `uploads`. Not thread-safe.
  absl::Status Claim(const Path& uploads);

  // Makes a small object, or writes over it. Should another writer get in between, it is ABORTED.
  absl::Status Replace(const Path& path, std::string_view contents);

  absl::StatusOr<std::unique_ptr<base::ReadableFile>> Open(const Path& path) override;
  absl::StatusOr<std::unique_ptr<base::WritableFile>> Create(const Path& path) override;
  absl::StatusOr<base::FileInfo> Stat(const Path& path) override;
  absl::StatusOr<std::vector<std::string>> List(const Path& directory) override;
  absl::Status MakeDirectory(const Path& path) override;
  absl::Status Remove(const Path& path) override;
  absl::Status Rename(const Path& from, const Path& to) override;
  absl::Status Link(const Path& from, const Path& to) override;
  absl::Status Sync(const Path& path) override;
  absl::StatusOr<std::unique_ptr<base::FileLock>> TryLock(const Path& path, LockMode mode) override;

 private:
  // Nothing for a path that is not in the bucket.
  std::optional<std::string> KeyOf(const Path& path) const;
  // Returns what was noted of the object. An empty ETag is an unknown one.
  std::string SwapEtag(const std::string& key, std::string etag);

  const Location root_;
  base::FileSystem& others_;
  Bucket bucket_;
  ReadAhead read_ahead_{bucket_};
  std::unique_ptr<Lease> lease_;

  // ETags by key. A promotion waits for Replace(), which they spare a request.
  base::Mutex mutex_;
  std::map<std::string, std::string> replaced_ ABSL_GUARDED_BY(mutex_);
};

// The lease's name below the prefix.
inline constexpr const char* kLeaseName = "lease";

}  // namespace tensorkeep::s3
