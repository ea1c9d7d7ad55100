#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// Puts a working database's files into one new checkpoint where they cannot be linked, as when the
// shard's folder is a volume of its own. An SST file is linked from an earlier version that still
// has it intact, and anything else is copied. Not thread-safe.
class FilePlacer {
 public:
  // `published` are the files of the database's last checkpoint, and `first` is the version of its
  // first. `store` and `published` must outlive this.
  FilePlacer(const CheckpointStore& store, int32_t shard, std::span<const SavedFile> published,
             Version first);

  // Leaves the contents of `to` durable, though not its name. DATA_LOSS if it has to copy a
  // published file that has changed since.
  absl::Status Place(const std::filesystem::path& from, const std::filesystem::path& to);

  // Of the published files that no version could supply.
  uint64_t copied_again_bytes() const { return copied_again_bytes_; }

 private:
  absl::StatusOr<bool> LinkFromEarlier(const SavedFile& file, const std::filesystem::path& to);

  const CheckpointStore& store_;
  const int32_t shard_;
  const std::span<const SavedFile> published_;
  const Version first_;
  std::optional<std::vector<Version>> versions_;  // Newest first. Listed when first needed.
  uint64_t copied_again_bytes_ = 0;
};

}  // namespace tensorkeep::checkpoint
