#pragma once

#include <filesystem>
#include <memory>
#include <thread>

#include "base/descriptor.h"
#include "tensorkeep/status.h"

namespace tensorkeep::spill {

// One process's folder in a spill directory, which any number of shards and jobs may share. Nothing
// in it outlives the process: the folder is locked, and whoever finds one unlocked removes it.
class Folder {
 public:
  static constexpr const char* kExtension = ".tkrows";  // Of every file in it.

  static absl::StatusOr<std::unique_ptr<Folder>> Make(const std::filesystem::path& directory);
  Folder(std::filesystem::path path, base::UniqueDescriptor lock);  // Use Make.
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::filesystem::path& path() const { return path_; }

 private:
  const std::filesystem::path path_;
  const base::UniqueDescriptor lock_;
  const std::jthread sweeper_;  // Removing a large folder takes seconds.
};

// Removes the folders of processes that have ended. What it cannot remove is left for the next
// call.
void RemoveAbandonedFolders(const std::filesystem::path& directory);

}  // namespace tensorkeep::spill
