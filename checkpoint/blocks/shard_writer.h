#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "checkpoint/blocks/block.h"
#include "checkpoint/store/manifest.h"
#include "checkpoint/store/scrub.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

class Database;
class SstWriter;

// A full save is given every block. An incremental one is given what has changed or gone since the
// writer's last finished save, whether or not that was committed.
enum class SaveKind : uint8_t { kFull, kIncremental };

// Saves one shard's versions, one at a time, through a private RocksDB database:
//
//   save = writer.Begin(writer.NextKind(changed, total));
//   part = save->NewPart();  part->Put(...);  part->Close();    // On each of several threads.
//   files = save->Finish(version);
//
// A save that fails or is dropped discards that database, so the next must be full, as the first
// must. No failure harms a committed checkpoint. Not thread-safe.
class ShardWriter {
 public:
  class Save;
  class Part;

  // Touches no file.
  ShardWriter(CheckpointStore store, int32_t shard);
  ShardWriter(const ShardWriter&) = delete;
  ShardWriter& operator=(const ShardWriter&) = delete;
  ~ShardWriter();

  // Another process may be saving the shard too, as a replaced primary does until it notices. So a
  // save that finds its folder taken is ABORTED, and the master has to remove earlier attempts.
  void ExpectRival() { has_rival_ = true; }

  // If a file that the next increment would build on has been damaged, makes the next save full.
  // Gives each a quick check, and reads a few of them back.
  absl::Status DiscardIfDamaged();

  // Both sizes count the blocks' own bytes. Asks for a full save once the increments since the
  // last, with this one, pass half the total: that rewrite is what bounds the disk use.
  SaveKind NextKind(uint64_t changed_bytes, uint64_t total_bytes) const;

  // The save must not outlive the writer.
  absl::StatusOr<std::unique_ptr<Save>> Begin(SaveKind kind);

 private:
  std::filesystem::path DatabaseDir() const;
  absl::Status Discard();
  absl::Status ReadBackCopies(const SavedFile& file) const;
  absl::Status CheckUnchanged(const std::filesystem::path& folder, const SavedFile& file) const;
  absl::StatusOr<uint64_t> MergeIfDue();
  absl::Status FillFolder(const std::filesystem::path& folder, ShardFiles& saved);
  // Sets `saved.files`, and adds the bytes that it writes.
  absl::Status Publish(Version version, ShardFiles& saved);

  const CheckpointStore store_;
  const int32_t shard_;
  bool has_rival_ = false;
  std::unique_ptr<Database> database_;  // Null if the next save must be full.
  std::vector<SavedFile> published_;    // The files of the last save.
  Version base_version_ = 0;            // Of the last full save.
  Version last_version_ = 0;
  Scrubber scrubber_;
  bool saving_ = false;
  uint64_t base_bytes_ = 0;       // Of the last full save's blocks.
  uint64_t increment_bytes_ = 0;  // Of all blocks saved since.
  int unmerged_increments_ = 0;
};

class ShardWriter::Save {
 public:
  Save(ShardWriter& writer, SaveKind kind);  // Use ShardWriter::Begin.
  Save(const Save&) = delete;
  Save& operator=(const Save&) = delete;
  ~Save();

  SaveKind kind() const { return kind_; }

  // Thread-safe. Parts may be written in any order, but those of one `layer` must not overlap. A
  // higher layer's blocks replace a lower one's. Each that is not empty becomes a file, so make
  // few: one a thread, or one for each 64 MiB. A part must not outlive its save.
  std::unique_ptr<Part> NewPart(int layer = 0);

  // Fills the shard's folder of `version`, durably, replacing that of an earlier attempt. Fails
  // unless every part was closed without error. ALREADY_EXISTS if the version is committed.
  absl::StatusOr<ShardFiles> Finish(Version version);

 private:
  friend class Part;

  struct Written {
    std::filesystem::path path;
    int layer = 0;
    std::string first_key;
    std::string last_key;
    uint64_t file_bytes = 0;
    uint64_t block_bytes = 0;
  };

  absl::Status CheckParts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<ShardFiles> Complete(Version version) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(bool finished);

  ShardWriter& writer_;
  const SaveKind kind_;
  bool ended_ = false;

  base::Mutex mutex_;
  int parts_made_ ABSL_GUARDED_BY(mutex_) = 0;
  int parts_closed_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Written> written_ ABSL_GUARDED_BY(mutex_);
};

// Takes blocks in strictly ascending order (see block.h), from one thread at a time. After an error
// every call repeats it.
class ShardWriter::Part {
 public:
  Part(Save& save, std::filesystem::path path, int layer);  // Use Save::NewPart.
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  ~Part();

  // `partition` is PartitionOfRow(id), or kDensePartition for a slice.
  absl::Status Put(int32_t partition, std::string_view tensor, int64_t id, BlockBytes bytes);
  // The block need not have been saved before.
  absl::Status Delete(int32_t partition, std::string_view tensor, int64_t id);
  absl::Status Close();

 private:
  absl::Status MoveTo(int32_t partition, std::string_view tensor, int64_t id);

  Save& save_;
  Save::Written written_;
  std::unique_ptr<SstWriter> file_;  // Null until the first block.
  absl::Status status_;
};

}  // namespace tensorkeep::checkpoint
