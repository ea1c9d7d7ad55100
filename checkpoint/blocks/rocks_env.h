#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "base/mutex.h"
#include "checkpoint/file_system.h"

namespace rocksdb {
class Env;
}

namespace tensorkeep::checkpoint {

// Sends RocksDB's I/O through a FileSystem. It syncs only SST files and takes no locks: a working
// database is private and is never reopened, and whoever makes a checkpoint of it syncs the rest.
// Thread-safe.
class RocksEnv {
 public:
  // Does the work of a hard link that the file system cannot make.
  using LinkFallback = std::function<absl::Status(const std::filesystem::path& from,
                                                  const std::filesystem::path& to)>;

  // `fs` must outlive this.
  explicit RocksEnv(FileSystem& fs);
  ~RocksEnv();

  rocksdb::Env* get() const { return env_.get(); }

  // For a read-only database, which has no background work. RocksDB would start its pools anyway,
  // and a forked child of the process would wait for their threads at exit.
  rocksdb::Env* without_threads() const { return without_threads_.get(); }

  // The first I/O error so far, apart from those that RocksDB probes for. It does not pass them all
  // on: version 7.8 ingests a file whose first page it could not read, and loses the keys.
  absl::Status first_error() const;
  void Record(const absl::Status& error);

  // Without a fallback, RocksDB copies a file that it cannot link, and every later one of the same
  // checkpoint.
  LinkFallback link_fallback() const;
  void SetLinkFallback(LinkFallback fallback);

 private:
  mutable base::Mutex mutex_;
  absl::Status first_error_ ABSL_GUARDED_BY(mutex_);
  LinkFallback link_fallback_ ABSL_GUARDED_BY(mutex_);

  const std::unique_ptr<rocksdb::Env> env_;
  const std::unique_ptr<rocksdb::Env> without_threads_;
};

}  // namespace tensorkeep::checkpoint
