#pragma once

#include <filesystem>
#include <stop_token>
#include <string_view>

#include "checkpoint/fs/file_system.h"
#include "checkpoint/store/manifest.h"
#include "tensorkeep/status.h"

// Moves single files between a job directory and its mirror, which may be on different storage.
namespace tensorkeep::checkpoint {

// A quick look, as in CheckFiles().
absl::StatusOr<bool> IsIntact(FileSystem& fs, const std::filesystem::path& path,
                              const SavedFile& file);

// Copies, syncs, and takes a quick look at the copy. DATA_LOSS if the source is not intact. Not
// atomic, and does not sync the directory.
absl::Status TransferFile(const SavedFile& file, FileSystem& from_fs,
                          const std::filesystem::path& from, FileSystem& to_fs,
                          const std::filesystem::path& to, const std::stop_token& stop = {});

// Syncs the file and then its directory. Needs no rename, and so is not atomic.
absl::Status WriteInPlace(FileSystem& fs, const std::filesystem::path& path,
                          std::string_view contents);

}  // namespace tensorkeep::checkpoint
