#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <vector>

#include "core/hash.h"
#include "master/feed/ledger.h"

namespace tensorkeep::master {

// The taken files that their paths no longer hold, and that may turn up under other names.
class DisplacedFiles {
 public:
  // Its path is gone. A copy that is the same file has its time too, as across volumes.
  void AddAbsent(const FileState& file) {
    Add(file, HashCombine(file.hash, file.attributes.modified_ns));
  }

  // Its path has other contents, as after a log has been copied and cut short.
  void AddChanged(const FileState& file) { Add(file, file.hash); }

  // What `file` may once have been. Only its contents can tell.
  std::vector<FileState> Candidates(const FileState& file) const {
    std::vector<FileState> found;
    for (const uint64_t key :
         {file.inode, file.hash, HashCombine(file.hash, file.attributes.modified_ns)}) {
      if (const auto known = files_.find(key); known != files_.end()) {
        found.push_back(known->second);
      }
    }
    return found;
  }

 private:
  void Add(const FileState& file, uint64_t key_of_copies) {
    files_[key_of_copies] = file;
    if (file.inode != 0 && files_[file.inode].records <= file.records) files_[file.inode] = file;
  }

  absl::flat_hash_map<uint64_t, FileState> files_;
};

}  // namespace tensorkeep::master
