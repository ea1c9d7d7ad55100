#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

// Finds corrupt files while the shards can still save their blocks again. Whoever finds one leaves
// a note in the directory, which tells every other process to build nothing on that file.
namespace tensorkeep::checkpoint {

std::filesystem::path CorruptNotesDir(const CheckpointStore& store);

// A note that cannot be written or read only puts off the healing, so these report no error.
void NoteCorrupt(const CheckpointStore& store, const SavedFile& file);
void RemoveCorruptNote(const CheckpointStore& store, const SavedFile& file);

// The notes that a directory has now. A file may have been mended since its note was made.
class CorruptNotes {
 public:
  explicit CorruptNotes(const CheckpointStore& store);

  bool empty() const { return names_.empty(); }
  bool Has(const SavedFile& file) const;

 private:
  std::vector<std::string> names_;  // Sorted.
};

// Verifies every byte of the SST file at `path`, and notes it if that is DATA_LOSS.
absl::Status ReadBack(const CheckpointStore& store, const std::filesystem::path& path,
                      const SavedFile& file);
// Reads back each SST file of a version that is `wanted`, also after one has failed.
absl::Status ReadBack(const CheckpointStore& store, const Manifest& manifest,
                      absl::FunctionRef<bool(const SavedFile&)> wanted,
                      const std::stop_token& stop = {});

// Chooses a few of the files that checkpoints share to be read back at each one, so that all get
// their turn. The bytes read stay within a constant and twice the bytes saved. Not thread-safe.
class Scrubber {
 public:
  void CountSaved(uint64_t bytes) { allowance_ += 2 * bytes; }

  // Call once for each checkpoint. Gives `read` the SST files whose turn it is, until it fails or a
  // few seconds have passed.
  absl::Status Scrub(std::span<const SavedFile> files,
                     absl::FunctionRef<absl::Status(const SavedFile&)> read);

 private:
  uint64_t allowance_ = 0;  // In bytes.
  size_t next_ = 0;
};

}  // namespace tensorkeep::checkpoint
