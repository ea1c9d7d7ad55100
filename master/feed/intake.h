#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "master/feed/bad_files.h"
#include "master/feed/data_folder.h"
#include "master/feed/displaced_files.h"
#include "master/feed/inspection.h"
#include "master/feed/ledger.h"

namespace tensorkeep::master {

// Finds the records that a ledger lacks: in files that are new, replaced or longer, and not in
// those that were only moved or touched. For one thread at a time.
class Intake {
 public:
  // A portion that has just been appended, and what its file was found to hold.
  using OnPortion = std::function<void(const Portion&, Inspection)>;
  using OnBadFile = std::function<void(const absl::Status&)>;

  Intake(std::vector<std::string> patterns, Inspector inspect, OnPortion on_portion,
         OnBadFile on_bad_file)
      : folder_(std::move(patterns)),
        inspect_(std::move(inspect)),
        on_portion_(std::move(on_portion)),
        on_bad_file_(std::move(on_bad_file)) {}

  // Lists the folder, if it is time to.
  absl::Status Look(const Ledger& ledger, const std::stop_token& stop);
  bool has_complete_files() const { return next_ < complete_.size(); }
  // Takes some of them, for a moment, and forgets the files that have gone.
  absl::Status Take(Ledger& ledger, const std::stop_token& stop);

  // Seen, and neither taken nor bad.
  int64_t waiting() const { return unfinished_ + static_cast<int64_t>(complete_.size() - next_); }
  const BadFiles& bad_files() const { return bad_; }

 private:
  absl::Status TakeFile(const data::ListedFile& file, Ledger& ledger, const std::stop_token& stop);
  // The longest start of the file that has been taken, under any path. Empty if there is none.
  absl::StatusOr<FileState> TakenStart(const Portion& whole, const Ledger& ledger) const;
  // Of one pattern, or else of all.
  void ForgetGoneFiles(Ledger& ledger, std::optional<uint64_t> pattern) const;

  DataFolder folder_;
  const Inspector inspect_;
  const OnPortion on_portion_;
  const OnBadFile on_bad_file_;
  BadFiles bad_;

  absl::Time next_look_ = absl::InfinitePast();
  std::vector<data::ListedFile> complete_;
  size_t next_ = 0;
  int64_t unfinished_ = 0;
  DisplacedFiles displaced_;
  // Of the ledger's files: those that the last list lacked, and those that may be forgotten.
  absl::flat_hash_set<uint64_t> absent_;
  absl::flat_hash_set<uint64_t> gone_;
};

}  // namespace tensorkeep::master
