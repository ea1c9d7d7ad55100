#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>

#include "data/read/input_file.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

// How a run that follows its data cuts records into minibatches. A portion is padded with empty
// ones to a multiple of `unit`, so no step or task waits for the next file.
struct Cut {
  Version first_version = 0;
  int64_t batch_size = 1;
  int64_t unit = 1;

  bool operator==(const Cut&) const = default;
};

// A file as it was when it was taken.
struct FileState {
  data::FileAttributes attributes;
  uint64_t hash = 0;  // Of its contents.
  int64_t records = 0;
  uint64_t inode = 0;    // As DataFolder::Inode.
  uint64_t pattern = 0;  // Which of the job's --data listed it.
};

// A file's records from `first_record` on. That is 0, unless the file has grown.
struct Portion {
  int64_t records() const { return file.records - first_record; }

  std::string path;
  FileState file;
  int64_t first_record = 0;
  bool is_lost = false;  // Its file went too soon, so its minibatches are empty from then on.
  // The ledger sets these.
  int64_t first_batch = 0;
  int64_t end_batch = 0;
  int64_t records_before = 0;
};

// Which records each of a run's minibatches has, and which files the run has had. It is stored
// before any of those minibatches is leased, so every master maps them alike.
struct Ledger {
  // Saved portions are kept for a rollback to an older checkpoint, which then has the same order.
  static constexpr size_t kSavedPortionsKept = 256;
  static constexpr size_t kMaxFiles = 100'000;

  int64_t end_batch() const {
    return portions.empty() ? earlier_batches : portions.back().end_batch;
  }
  // In the minibatches before this one, which is from `earlier_batches` to end_batch().
  int64_t RecordsBefore(int64_t batch) const;
  // Null outside the portions.
  const Portion* PortionOf(int64_t batch) const;
  // Empty for a script.
  std::string EncodingOf(int64_t batch) const;

  void Append(Portion portion);
  // Notes that a checkpoint holds this many minibatches, and forgets old portions.
  void Save(int64_t batches);

  Cut cut;
  uint64_t setup = 0;
  std::deque<Portion> portions;
  int64_t earlier_batches = 0;
  int64_t earlier_records = 0;
  int64_t earlier_portions = 0;  // Without the lost ones.
  int64_t saved_batches = 0;
  std::map<uint64_t, FileState> taken;       // By the HashText of the path.
  std::map<int64_t, std::string> encodings;  // By the first minibatch that each is for.
};

}  // namespace tensorkeep::master
