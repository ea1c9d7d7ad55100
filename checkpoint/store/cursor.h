#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "checkpoint/store/block.h"
#include "checkpoint/store/reader.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// Walks one tensor's blocks in one partition by ascending id. Between calls it holds only a small
// buffer, so one for every partition can be open at once, to merge a table by id. Not thread-safe.
class BlockCursor {
 public:
  static constexpr size_t kDefaultBufferBytes = 32 << 10;

  // Starts nowhere: call Seek. `reader` must outlive the cursor. The buffer may be passed by one
  // block.
  BlockCursor(const CheckpointReader& reader, std::string tensor, int32_t partition,
              size_t buffer_bytes = kDefaultBufferBytes);

  // Moves to the first block at or after `id`.
  absl::Status Seek(int64_t id = std::numeric_limits<int64_t>::min());

  // False past the last block, and after an error. The rest need it to be true.
  bool valid() const { return position_ < entries_.size(); }
  absl::Status Next();
  int64_t id() const { return entries_[position_].id; }
  // Valid until the cursor moves.
  BlockBytes bytes() const {
    return BlockBytes(buffer_).subspan(entries_[position_].offset, entries_[position_].size);
  }

 private:
  struct Entry {
    int64_t id;
    uint32_t offset;
    uint32_t size;
  };

  const CheckpointReader* reader_;
  std::string tensor_;
  int32_t partition_;
  size_t buffer_bytes_;
  std::vector<Entry> entries_;
  std::vector<std::byte> buffer_;
  size_t position_ = 0;
  bool more_ = false;  // Blocks may follow those in the buffer.
};

}  // namespace tensorkeep::checkpoint
