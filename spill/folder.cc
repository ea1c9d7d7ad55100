#include "spill/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace tensorkeep::spill {
namespace {

constexpr std::string_view kFolderPrefix = "tensorkeep-spill-";
constexpr std::string_view kBlanks = "XXXXXX";  // For mkdtemp.

// An invalid descriptor if it cannot.
base::UniqueDescriptor LockFolder(const std::filesystem::path& path, int how) {
  base::UniqueDescriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return flock(folder.get(), how) == 0 ? std::move(folder) : base::UniqueDescriptor(-1);
}

// With the folder, unless that has any others: it may be a user's, with a name like ours.
void RemoveOwnFiles(const std::filesystem::path& folder) {
  std::error_code left_for_later;
  for (std::filesystem::directory_iterator entry(folder, left_for_later), end; entry != end;
       entry.increment(left_for_later)) {
    if (entry->path().extension() == Folder::kExtension) unlink(entry->path().c_str());
  }
  rmdir(folder.c_str());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Folder>> Folder::Make(const std::filesystem::path& directory) {
  const auto refusal = [&](const std::string& cause) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot write in --spill-dir ", directory.string(), ": ", cause));
  };
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) return refusal(error.message());
  // Until the new folder has its lock, it would look abandoned.
  const base::UniqueDescriptor no_sweep = LockFolder(directory, LOCK_EX);
  std::string path = (directory / kFolderPrefix).concat(kBlanks);
  if (no_sweep.get() < 0 || mkdtemp(path.data()) == nullptr)
    return refusal(base::LastSystemError());
  base::UniqueDescriptor lock = LockFolder(path, LOCK_EX);
  if (lock.get() < 0) return refusal(base::LastSystemError());
  return std::make_unique<Folder>(path, std::move(lock));
}

Folder::Folder(std::filesystem::path path, base::UniqueDescriptor lock)
    : path_(std::move(path)),
      lock_(std::move(lock)),
      sweeper_(RemoveAbandonedFolders, path_.parent_path()) {}

Folder::~Folder() { RemoveOwnFiles(path_); }

void RemoveAbandonedFolders(const std::filesystem::path& directory) {
  std::vector<std::pair<std::filesystem::path, base::UniqueDescriptor>> abandoned;
  std::error_code error;
  {
    const base::UniqueDescriptor no_new_folder = LockFolder(directory, LOCK_EX);
    for (std::filesystem::directory_iterator entry(directory, error), end; entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (!name.starts_with(kFolderPrefix) || name.size() != kFolderPrefix.size() + kBlanks.size())
        continue;
      base::UniqueDescriptor lock = LockFolder(entry->path(), LOCK_EX | LOCK_NB);
      if (lock.get() >= 0) abandoned.emplace_back(entry->path(), std::move(lock));
    }
  }
  for (const auto& [path, lock] : abandoned) RemoveOwnFiles(path);
}

}  // namespace tensorkeep::spill
