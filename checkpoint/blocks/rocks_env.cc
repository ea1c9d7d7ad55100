#include "checkpoint/blocks/rocks_env.h"

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include <system_error>
#include <utility>

namespace tensorkeep::checkpoint {
namespace {

using rocksdb::FileOptions;
using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;
using std::string;

IOStatus ToRocks(RocksEnv& env, const absl::Status& status) {
  if (status.ok()) return IOStatus::OK();
  const Slice message(status.message().data(), status.message().size());
  if (absl::IsNotFound(status)) return IOStatus::PathNotFound(message);
  if (absl::IsUnimplemented(status)) return IOStatus::NotSupported(message);
  env.Record(status);
  return absl::IsResourceExhausted(status) ? IOStatus::NoSpace(message)
                                           : IOStatus::IOError(message);
}

IOStatus ReadSlice(RocksEnv& env, const ReadableFile& file, uint64_t offset,
                   std::span<char> scratch, Slice* out) {
  const absl::StatusOr<size_t> count = file.Read(offset, std::as_writable_bytes(scratch));
  *out = Slice(scratch.data(), count.value_or(0));
  return ToRocks(env, count.status());
}

class SequentialFile final : public rocksdb::FSSequentialFile {
 public:
  SequentialFile(RocksEnv& env, std::unique_ptr<ReadableFile> file)
      : env_(env), file_(std::move(file)) {}

  IOStatus Read(size_t size, const IOOptions&, Slice* out, char* scratch,
                IODebugContext*) override {
    IOStatus status = ReadSlice(env_, *file_, offset_, {scratch, size}, out);
    offset_ += out->size();
    return status;
  }

  IOStatus Skip(uint64_t size) override {
    offset_ += size;
    return IOStatus::OK();
  }

 private:
  RocksEnv& env_;
  const std::unique_ptr<ReadableFile> file_;
  uint64_t offset_ = 0;
};

class RandomAccessFile final : public rocksdb::FSRandomAccessFile {
 public:
  RandomAccessFile(RocksEnv& env, std::unique_ptr<ReadableFile> file)
      : env_(env), file_(std::move(file)) {}

  IOStatus Read(uint64_t offset, size_t size, const IOOptions&, Slice* out, char* scratch,
                IODebugContext*) const override {
    return ReadSlice(env_, *file_, offset, {scratch, size}, out);
  }

  // The kernel reads ahead by itself. Refusing would make RocksDB copy through a buffer of its own.
  IOStatus Prefetch(uint64_t, size_t, const IOOptions&, IODebugContext*) override {
    return IOStatus::OK();
  }

 private:
  RocksEnv& env_;
  const std::unique_ptr<ReadableFile> file_;
};

class OutputFile final : public rocksdb::FSWritableFile {
 public:
  OutputFile(RocksEnv& env, std::unique_ptr<WritableFile> file, bool syncs)
      : env_(env), file_(std::move(file)), syncs_(syncs) {}

  using FSWritableFile::Append;
  IOStatus Append(const Slice& data, const IOOptions&, IODebugContext*) override {
    size_ += data.size();
    return ToRocks(env_, file_->Append(std::as_bytes(std::span(data.data(), data.size()))));
  }

  IOStatus Flush(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
  IOStatus Sync(const IOOptions&, IODebugContext*) override {
    return syncs_ ? ToRocks(env_, file_->Sync()) : IOStatus::OK();
  }
  IOStatus Close(const IOOptions&, IODebugContext*) override {
    return ToRocks(env_, file_->Close());
  }
  uint64_t GetFileSize(const IOOptions&, IODebugContext*) override { return size_; }

 private:
  RocksEnv& env_;
  const std::unique_ptr<WritableFile> file_;
  const bool syncs_;
  uint64_t size_ = 0;
};

class UnsyncedDirectory final : public rocksdb::FSDirectory {
 public:
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return IOStatus::OK(); }
};

// Derives from the bare interface, so that nothing can reach the disk by another way.
class Adapter final : public rocksdb::FileSystem {
 public:
  Adapter(RocksEnv& env, checkpoint::FileSystem& fs) : env_(env), fs_(fs) {}

  const char* Name() const override { return "Tensorkeep"; }

  IOStatus NewSequentialFile(const string& path, const FileOptions&,
                             std::unique_ptr<rocksdb::FSSequentialFile>* out,
                             IODebugContext*) override {
    auto file = fs_.Open(path);
    if (!file.ok()) return ToRocks(env_, file.status());
    *out = std::make_unique<SequentialFile>(env_, *std::move(file));
    return IOStatus::OK();
  }

  IOStatus NewRandomAccessFile(const string& path, const FileOptions&,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* out,
                               IODebugContext*) override {
    auto file = fs_.Open(path);
    if (!file.ok()) return ToRocks(env_, file.status());
    *out = std::make_unique<RandomAccessFile>(env_, *std::move(file));
    return IOStatus::OK();
  }

  IOStatus NewWritableFile(const string& path, const FileOptions&,
                           std::unique_ptr<rocksdb::FSWritableFile>* out,
                           IODebugContext*) override {
    auto file = fs_.Create(path);
    if (!file.ok()) return ToRocks(env_, file.status());
    *out = std::make_unique<OutputFile>(env_, *std::move(file), path.ends_with(".sst"));
    return IOStatus::OK();
  }

  IOStatus NewDirectory(const string&, const IOOptions&, std::unique_ptr<rocksdb::FSDirectory>* out,
                        IODebugContext*) override {
    *out = std::make_unique<UnsyncedDirectory>();
    return IOStatus::OK();
  }

  IOStatus FileExists(const string& path, const IOOptions&, IODebugContext*) override {
    // There is never an archive of logs, and RocksDB 7.8 aborts if looking for one fails.
    if (path.ends_with("/archive")) return IOStatus::NotFound(path);
    const absl::Status status = fs_.Stat(path).status();
    return absl::IsNotFound(status) ? IOStatus::NotFound(path) : ToRocks(env_, status);
  }

  IOStatus GetFileSize(const string& path, const IOOptions&, uint64_t* out,
                       IODebugContext*) override {
    const absl::StatusOr<FileInfo> info = fs_.Stat(path);
    *out = info.ok() ? info->size : 0;
    return ToRocks(env_, info.status());
  }

  IOStatus IsDirectory(const string& path, const IOOptions&, bool* out, IODebugContext*) override {
    const absl::StatusOr<FileInfo> info = fs_.Stat(path);
    if (out != nullptr) *out = info.ok() && info->is_directory;
    return ToRocks(env_, info.status());
  }

  IOStatus GetChildren(const string& path, const IOOptions&, std::vector<string>* out,
                       IODebugContext*) override {
    const auto names = fs_.List(path);
    *out = names.value_or(std::vector<string>());
    return ToRocks(env_, names.status());
  }

  IOStatus CreateDir(const string& path, const IOOptions&, IODebugContext*) override {
    return ToRocks(env_, fs_.MakeDirectory(path));
  }
  IOStatus CreateDirIfMissing(const string& path, const IOOptions&, IODebugContext*) override {
    return ToRocks(env_, fs_.MakeDirectory(path));
  }
  IOStatus DeleteFile(const string& path, const IOOptions&, IODebugContext*) override {
    return ToRocks(env_, fs_.Remove(path));
  }
  IOStatus DeleteDir(const string& path, const IOOptions&, IODebugContext*) override {
    return ToRocks(env_, fs_.Remove(path));
  }
  IOStatus RenameFile(const string& from, const string& to, const IOOptions&,
                      IODebugContext*) override {
    return ToRocks(env_, fs_.Rename(from, to));
  }
  IOStatus LinkFile(const string& from, const string& to, const IOOptions&,
                    IODebugContext*) override {
    const absl::Status linked = fs_.Link(from, to);
    const RocksEnv::LinkFallback fallback = env_.link_fallback();
    return ToRocks(env_, absl::IsUnimplemented(linked) && fallback ? fallback(from, to) : linked);
  }

  IOStatus LockFile(const string&, const IOOptions&, rocksdb::FileLock** out,
                    IODebugContext*) override {
    *out = &no_lock_;
    return IOStatus::OK();
  }
  IOStatus UnlockFile(rocksdb::FileLock*, const IOOptions&, IODebugContext*) override {
    return IOStatus::OK();
  }

  IOStatus GetAbsolutePath(const string& path, const IOOptions&, string* out,
                           IODebugContext*) override {
    std::error_code error;
    *out = std::filesystem::absolute(path, error);
    return error ? IOStatus::IOError(path, error.message()) : IOStatus::OK();
  }

  IOStatus GetFileModificationTime(const string& path, const IOOptions&, uint64_t*,
                                   IODebugContext*) override {
    return IOStatus::NotSupported("modification time", path);
  }
  IOStatus GetTestDirectory(const IOOptions&, string*, IODebugContext*) override {
    return IOStatus::NotSupported("test directory");
  }

 private:
  RocksEnv& env_;
  checkpoint::FileSystem& fs_;
  rocksdb::FileLock no_lock_;
};

class EnvWithoutThreads final : public rocksdb::EnvWrapper {
 public:
  explicit EnvWithoutThreads(rocksdb::Env& env) : EnvWrapper(&env) {
    file_system_ = env.GetFileSystem();
    system_clock_ = env.GetSystemClock();
  }

  void IncBackgroundThreadsIfNeeded(int /*count*/, Priority /*pool*/) override {}
};

}  // namespace

RocksEnv::RocksEnv(FileSystem& fs)
    : env_(rocksdb::NewCompositeEnv(std::make_shared<Adapter>(*this, fs))),
      without_threads_(std::make_unique<EnvWithoutThreads>(*env_)) {}

RocksEnv::~RocksEnv() = default;

absl::Status RocksEnv::first_error() const {
  const base::MutexLock lock(mutex_);
  return first_error_;
}

void RocksEnv::Record(const absl::Status& error) {
  const base::MutexLock lock(mutex_);
  first_error_.Update(error);
}

RocksEnv::LinkFallback RocksEnv::link_fallback() const {
  const base::MutexLock lock(mutex_);
  return link_fallback_;
}

void RocksEnv::SetLinkFallback(LinkFallback fallback) {
  const base::MutexLock lock(mutex_);
  link_fallback_ = std::move(fallback);
}

}  // namespace tensorkeep::checkpoint
