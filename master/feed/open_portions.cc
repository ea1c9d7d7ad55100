#include "master/feed/open_portions.h"

#include <absl/time/clock.h>

#include "base/system.h"
#include "s3/location.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kObjectIsTrustedFor = absl::Seconds(1);

PortionSource NewSource(data::ListedFile file, std::optional<data::Dataset> data) {
  return {std::move(file), base::RandomId() | 1U, std::move(data)};
}

absl::StatusOr<bool> Holds(const data::ListedFile& file, const Portion& portion) {
  const uint64_t size = portion.file.attributes.size;
  if (file.attributes.size < size) return false;
  TK_ASSIGN_OR_RETURN(const uint64_t hash, DataFolder::Hash(file, size));
  return hash == portion.file.hash;
}

}  // namespace

void OpenPortions::Add(const Portion& portion, std::optional<data::Dataset> data) {
  const base::MutexLock lock(mutex_);
  entries_[portion.first_batch] = {
      NewSource({portion.path, portion.file.attributes}, std::move(data))};
}

void OpenPortions::CloseBefore(int64_t batch) {
  const base::MutexLock lock(mutex_);
  entries_.erase(entries_.begin(), entries_.lower_bound(batch));
}

void OpenPortions::Doubt() {
  const base::MutexLock lock(mutex_);
  for (auto& [batch, entry] : entries_) entry.trusted_until = absl::InfinitePast();
}

absl::StatusOr<std::optional<PortionSource>> OpenPortions::Find(const Portion& portion,
                                                                const std::string& encoding,
                                                                const std::stop_token& stop) {
  const base::MutexLock lock(mutex_);
  std::string path = portion.path;
  if (const auto known = entries_.find(portion.first_batch); known != entries_.end()) {
    auto& [source, trusted_until] = known->second;
    if (!source || absl::Now() < trusted_until) return source;
    path = source->file.path;
    const absl::StatusOr<data::FileAttributes> attributes = folder_.Describe(path);
    if (attributes.ok() && *attributes == source->file.attributes) {
      if (s3::IsUrl(path)) trusted_until = absl::Now() + kObjectIsTrustedFor;
      return source;
    }
  }
  TK_ASSIGN_OR_RETURN(const std::optional<data::ListedFile> file, Locate(portion, path, stop));
  absl::StatusOr<Inspection> found = Inspection{portion.file.records};
  if (file && rescan_) found = rescan_(file->path, encoding, stop);
  // What has been added to a file can spoil all of it.
  if (!absl::IsInvalidArgument(found.status())) TK_RETURN_IF_ERROR(found.status());
  std::optional<PortionSource>& source = entries_[portion.first_batch].source;
  if (file && found.ok() && found->records >= portion.file.records) {
    source = NewSource(*file, std::move(found->data));
  } else {
    source.reset();
    on_lost_(portion);
  }
  return source;
}

absl::StatusOr<std::optional<data::ListedFile>> OpenPortions::Locate(const Portion& portion,
                                                                     const std::string& path,
                                                                     const std::stop_token& stop) {
  const absl::StatusOr<data::FileAttributes> attributes = folder_.Describe(path);
  if (!absl::IsNotFound(attributes.status())) {
    TK_RETURN_IF_ERROR(attributes.status());
    const data::ListedFile file = {path, *attributes};
    TK_ASSIGN_OR_RETURN(const bool holds, Holds(file, portion));
    if (holds) return file;
  }
  TK_ASSIGN_OR_RETURN(const std::vector<data::ListedFile> files, folder_.List(stop));
  for (const data::ListedFile& file : files) {
    if (file.attributes != portion.file.attributes) continue;
    TK_ASSIGN_OR_RETURN(const bool holds, Holds(file, portion));
    if (holds) return file;
  }
  return std::nullopt;
}

}  // namespace tensorkeep::master
