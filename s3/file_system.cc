#include "s3/file_system.h"

#include <functional>
#include <utility>

#include "s3/upload.h"

namespace tensorkeep::s3 {
namespace {

class ObjectFile final : public base::ReadableFile {
 public:
  ObjectFile(ReadAhead& reader, std::string key, ObjectInfo info)
      : reader_(reader), key_(std::move(key)), info_(std::move(info)) {}

  absl::StatusOr<size_t> Read(uint64_t offset, std::span<std::byte> out) const override {
    return reader_.Read(key_, info_, offset, out);
  }

 private:
  ReadAhead& reader_;
  const std::string key_;
  const ObjectInfo info_;
};

absl::Status NotInBuckets(const char* what, const std::filesystem::path& path) {
  return absl::UnimplementedError(
      absl::StrCat("cannot ", what, " ", path.string(), " in a bucket"));
}

}  // namespace

BucketFileSystem::BucketFileSystem(Location root, base::FileSystem& others)
    : root_(std::move(root)),
      others_(others),
      bucket_(root_.bucket,
              {.may_write = [this] { return lease_ ? lease_->Confirm() : absl::OkStatus(); }}) {}

std::optional<std::string> BucketFileSystem::KeyOf(const Path& path) const {
  if (!IsUrl(path)) return std::nullopt;
  absl::StatusOr<Location> location = ParseUrl(path);
  if (!location.ok() || location->bucket != root_.bucket) return std::nullopt;
  return std::move(location->key);
}

absl::Status BucketFileSystem::Claim(const Path& uploads) {
  if (lease_) return lease_->Confirm();
  TK_ASSIGN_OR_RETURN(lease_, Lease::Acquire({root_.bucket, Path(root_.key) / kLeaseName}));
  // It only saves money, and takes a right that not every key has.
  if (const auto folder = KeyOf(uploads)) bucket_.AbortUploadsBelow(*folder).IgnoreError();
  return absl::OkStatus();
}

absl::Status BucketFileSystem::Replace(const Path& path, std::string_view contents) {
  const std::optional<std::string> key = KeyOf(path);
  if (!key) return base::WriteFileAtomically(others_, path, contents);
  std::string etag = SwapEtag(*key, "");
  if (etag.empty()) {
    const absl::StatusOr<ObjectInfo> old = bucket_.Describe(*key);
    if (!absl::IsNotFound(old.status())) TK_RETURN_IF_ERROR(old.status());
    if (old.ok()) etag = old->etag;
  }
  TK_ASSIGN_OR_RETURN(etag, bucket_.PutIf(*key, contents, etag));
  SwapEtag(*key, std::move(etag));
  return absl::OkStatus();
}

std::string BucketFileSystem::SwapEtag(const std::string& key, std::string etag) {
  const base::MutexLock lock(mutex_);
  auto old = replaced_.extract(key);
  if (!etag.empty()) replaced_[key] = std::move(etag);
  return old ? std::move(old.mapped()) : "";
}

absl::StatusOr<std::unique_ptr<base::ReadableFile>> BucketFileSystem::Open(const Path& path) {
  const std::optional<std::string> key = KeyOf(path);
  if (!key) return others_.Open(path);
  TK_ASSIGN_OR_RETURN(ObjectInfo info, bucket_.Describe(*key));
  return std::make_unique<ObjectFile>(read_ahead_, *key, std::move(info));
}

absl::StatusOr<std::unique_ptr<base::WritableFile>> BucketFileSystem::Create(const Path& path) {
  const std::optional<std::string> key = KeyOf(path);
  if (!key) return others_.Create(path);
  return std::make_unique<Upload>(bucket_, *key);
}

absl::StatusOr<base::FileInfo> BucketFileSystem::Stat(const Path& path) {
  const std::optional<std::string> key = KeyOf(path);
  if (!key) return others_.Stat(path);
  // A key may have no right to look above its prefix.
  if (*key == root_.key) return base::FileInfo{.is_directory = true};
  const absl::StatusOr<ObjectInfo> info = bucket_.Describe(*key);
  if (info.ok()) {
    return base::FileInfo{.size = info->size,
                          .identity = std::hash<std::string>()(*key + info->etag)};
  }
  if (!absl::IsNotFound(info.status())) return info.status();
  TK_ASSIGN_OR_RETURN(const bool is_folder, bucket_.HasObjectsBelow(*key));
  if (is_folder) return base::FileInfo{.is_directory = true};
  return info.status();
}

absl::StatusOr<std::vector<std::string>> BucketFileSystem::List(const Path& directory) {
  const std::optional<std::string> key = KeyOf(directory);
  return key ? bucket_.List(*key) : others_.List(directory);
}

absl::Status BucketFileSystem::MakeDirectory(const Path& path) {
  return KeyOf(path) ? absl::OkStatus() : others_.MakeDirectory(path);
}

absl::Status BucketFileSystem::Remove(const Path& path) {
  const std::optional<std::string> key = KeyOf(path);
  if (!key) return others_.Remove(path);
  // Nothing is sent for a file that is not there: it could arrive after another writer has made it.
  const absl::StatusOr<base::FileInfo> info = Stat(path);
  if (!info.ok()) return absl::IsNotFound(info.status()) ? absl::OkStatus() : info.status();
  if (info->is_directory) return absl::FailedPreconditionError(path.string() + " is not empty");
  read_ahead_.Forget(*key);  // A corrupt file that is mended keeps its ETag.
  SwapEtag(*key, "");
  return bucket_.Delete(*key);
}

absl::Status BucketFileSystem::Rename(const Path& from, const Path& to) {
  return KeyOf(from) || KeyOf(to) ? NotInBuckets("rename", from) : others_.Rename(from, to);
}

absl::Status BucketFileSystem::Link(const Path& from, const Path& to) {
  return KeyOf(from) || KeyOf(to) ? NotInBuckets("link", from) : others_.Link(from, to);
}

absl::Status BucketFileSystem::Sync(const Path& path) {
  return IsUrl(path) ? absl::OkStatus() : others_.Sync(path);
}

absl::StatusOr<std::unique_ptr<base::FileLock>> BucketFileSystem::TryLock(const Path& path,
                                                                          LockMode mode) {
  if (KeyOf(path)) return NotInBuckets("lock", path);
  return others_.TryLock(path, mode);
}

}  // namespace tensorkeep::s3
