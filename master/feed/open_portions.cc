#include "master/feed/open_portions.h"

#include <absl/time/clock.h>

#include <algorithm>

#include "base/system.h"
#include "s3/location.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kObjectIsTrustedFor = absl::Seconds(1);
constexpr absl::Duration kPatience = absl::Seconds(10);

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
  const auto end = entries_.lower_bound(batch);
  const auto was_read = [](const auto& entry) { return !entry.second.is_missing; };
  if (std::any_of(entries_.begin(), end, was_read)) gives_up_at_ = absl::InfiniteFuture();
  entries_.erase(entries_.begin(), end);
}

void OpenPortions::Doubt() {
  const base::MutexLock lock(mutex_);
  for (auto& [batch, entry] : entries_) entry.trusted_until = absl::InfinitePast();
}

std::vector<int64_t> OpenPortions::lost() const {
  const base::MutexLock lock(mutex_);
  std::vector<int64_t> batches;
  for (const auto& [batch, entry] : entries_) {
    if (entry.is_lost) batches.push_back(batch);
  }
  return batches;
}

absl::StatusOr<PortionSource> OpenPortions::Find(const Portion& portion,
                                                 const std::string& encoding,
                                                 const std::stop_token& stop) {
  const base::MutexLock lock(mutex_);
  Entry& entry = entries_[portion.first_batch];
  const std::string path = entry.source ? entry.source->file.path : portion.path;
  if (entry.source && !entry.is_missing) {
    if (absl::Now() < entry.trusted_until) return *entry.source;
    const absl::StatusOr<data::FileAttributes> attributes = folder_.Describe(path);
    if (attributes.ok() && *attributes == entry.source->file.attributes) {
      if (s3::IsUrl(path)) entry.trusted_until = absl::Now() + kObjectIsTrustedFor;
      return *entry.source;
    }
  }
  TK_ASSIGN_OR_RETURN(const std::optional<data::ListedFile> file, Locate(portion, path, stop));
  absl::StatusOr<Inspection> found = Inspection{portion.file.records};
  if (file && rescan_) found = rescan_(file->path, encoding, stop);
  // Half a line at a file's end spoils all of it, until its writer goes on.
  if (!absl::IsInvalidArgument(found.status())) TK_RETURN_IF_ERROR(found.status());
  if (file && found.ok() && found->records >= portion.file.records) {
    gives_up_at_ = absl::InfiniteFuture();
    entry = {NewSource(*file, std::move(found->data))};
    return *entry.source;
  }
  TK_ASSIGN_OR_RETURN(const std::vector<data::ListedFile> present, folder_.List(stop));
  // A volume that is not mounted looks like an empty folder.
  return NoteMissing(portion, /*may_return=*/file ? !folder_.IsComplete(*file) : present.empty());
}

absl::Status OpenPortions::NoteMissing(const Portion& portion, bool may_return) {
  Entry& entry = entries_[portion.first_batch];
  if (!std::exchange(entry.is_missing, true)) on_missing_(portion);
  // One wait serves all the files that went together.
  if (may_return || gives_up_at_ == absl::InfiniteFuture()) gives_up_at_ = absl::Now() + kPatience;
  entry.is_lost |= absl::Now() >= gives_up_at_;
  return absl::UnavailableError(portion.path + " cannot be read");
}

absl::StatusOr<std::optional<data::ListedFile>> OpenPortions::Locate(const Portion& portion,
                                                                     const std::string& path,
                                                                     const std::stop_token& stop) {
  const absl::StatusOr<data::FileAttributes> attributes = folder_.Describe(path);
  if (!absl::IsNotFound(attributes.status())) {
    TK_RETURN_IF_ERROR(attributes.status());
    data::ListedFile file = {path, *attributes};
    TK_ASSIGN_OR_RETURN(const bool holds, Holds(file, portion));
    if (holds) return file;
  }
  TK_ASSIGN_OR_RETURN(const std::vector<data::ListedFile> files, folder_.List(stop));
  for (const data::ListedFile& file : files) {
    const bool is_renamed =
        portion.file.inode != 0 && DataFolder::Inode(file.path) == portion.file.inode;
    if (!is_renamed && file.attributes != portion.file.attributes) continue;
    TK_ASSIGN_OR_RETURN(const bool holds, Holds(file, portion));
    if (holds) return file;
  }
  return std::nullopt;
}

}  // namespace tensorkeep::master
