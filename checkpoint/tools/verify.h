#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

// Finds damage, which is DATA_LOSS naming the file.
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

}  // namespace tensorkeep::checkpoint
