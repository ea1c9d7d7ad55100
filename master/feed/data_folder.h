#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/time/time.h>

#include <cstdint>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "data/read/bucket_files.h"
#include "data/read/input_file.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// The folders, globs and prefixes that a job follows. For one thread at a time.
class DataFolder {
 public:
  explicit DataFolder(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {}

  // Refuses a path that is neither there nor a glob, and a bucket that cannot be listed.
  absl::Status Check();

  // The files that are there now, in order, without those whose names say that they are unfinished.
  absl::StatusOr<std::vector<data::ListedFile>> List(const std::stop_token& stop);
  // How long to wait before the next List().
  absl::Duration pause() const { return pause_; }

  // Whether its writer has finished with a file of the last list. Ask after each list, until it
  // has.
  bool IsComplete(const data::ListedFile& file);

  // Which pattern gave a file of the last list.
  uint64_t PatternOf(const std::string& path) const { return pattern_of_.at(path); }

  // A number that stays with a file when it is renamed or written to. 0 if there is none.
  static uint64_t Inode(const std::string& path);
  // NOT_FOUND if the file is gone.
  absl::StatusOr<data::FileAttributes> Describe(const std::string& path);
  // Of the file's first `bytes`. An object cannot grow, so its ETag stands for all of it.
  static absl::StatusOr<uint64_t> Hash(const data::ListedFile& file, uint64_t bytes);

 private:
  struct Sighting {
    data::FileAttributes attributes;
    absl::Time since;
  };

  absl::StatusOr<std::vector<data::ListedFile>> ListEachPattern(const std::stop_token& stop);

  std::vector<std::string> patterns_;
  data::BucketFiles buckets_;
  absl::Duration pause_;
  absl::flat_hash_map<std::string, uint64_t> pattern_of_;
  // The files that were asked about, since the last list and before it.
  absl::flat_hash_map<std::string, Sighting> sightings_;
  absl::flat_hash_map<std::string, Sighting> earlier_sightings_;
  absl::Time listed_;
};

}  // namespace tensorkeep::master
