#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string_view>
#include <vector>

#include "checkpoint/file_system.h"
#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

// Checks and copies a version's files. Damage is DATA_LOSS naming the file.
namespace tensorkeep::checkpoint {

// Hashes a small file whole. Of an SST file it hashes the end, which holds the file's unique id and
// the only bytes that RocksDB's own checksums leave out.
absl::StatusOr<uint64_t> QuickChecksum(FileSystem& fs, const std::filesystem::path& path);

// A quick look: each file's size and QuickChecksum().
absl::Status CheckFiles(const CheckpointStore& store, const Manifest& manifest);
absl::Status CheckFiles(const CheckpointStore& store, const Manifest& manifest, int32_t shard);

// Reads every file against its checksums. `progress` is given each file's size once it has passed;
// they add up to Manifest::size().
absl::Status VerifyFiles(const CheckpointStore& store, Version version,
                         const std::function<void(uint64_t)>& progress = {});

// The versions that pass VerifyFiles, ascending. Reads a file once, however many share it.
absl::StatusOr<std::vector<Version>> GoodVersions(const CheckpointStore& store);

// Adds GoodVersions() to an error's message. That reads every checkpoint, so call it once, where
// the error meets the user. OK stays OK.
absl::Status WithGoodVersions(const CheckpointStore& store, const absl::Status& status);

// Whether the file at `path` has the size and the QuickChecksum() of `file`.
absl::StatusOr<bool> IsIntact(FileSystem& fs, const std::filesystem::path& path,
                              const SavedFile& file);

// Copies a file, perhaps to other storage, syncs it, and takes a quick look at the copy. DATA_LOSS
// if the source is not intact. Not atomic, and does not sync the directory.
absl::Status TransferFile(const SavedFile& file, FileSystem& from_fs,
                          const std::filesystem::path& from, FileSystem& to_fs,
                          const std::filesystem::path& to, const std::stop_token& stop = {});

// Writes a file, and syncs it and its directory. Needs no rename, and so is not atomic.
absl::Status WriteInPlace(FileSystem& fs, const std::filesystem::path& path,
                          std::string_view contents);

}  // namespace tensorkeep::checkpoint
