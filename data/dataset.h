#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/data_options.h"
#include "data/encode/encoding.h"
#include "data/infer/profile.h"
#include "data/read/record_index.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Where one minibatch's records are.
struct BatchRanges {
  std::vector<ByteRange> ranges;
  uint32_t records = 0;
};

// Element `index` of the seed's permutation of [0, size), found without building the permutation.
uint64_t Permute(uint64_t index, uint64_t size, uint64_t seed);

// Validated files, cut into minibatches. It holds no records, and of open files only one, with the
// text of those that are packed. Immutable, so safe to share between threads, and cheap to copy.
class Dataset {
 public:
  // Reads once through the files, globs and folders in `patterns`, checks every record and
  // learns the encoding. Bad input is INVALID_ARGUMENT, naming the file, the line and the cause.
  static absl::StatusOr<Dataset> ScanTraining(const std::vector<std::string>& patterns,
                                              const DataOptions& options, uint32_t batch_size,
                                              const ScanOptions& scan = {});

  // Checks more training data against an existing encoding. The result's encoding gives the same
  // features as that one, and more for the columns that have their first values here.
  static absl::StatusOr<Dataset> ScanToContinue(const std::vector<std::string>& patterns,
                                                const Encoding& encoding, uint32_t batch_size,
                                                const ScanOptions& scan = {});

  // Checks labelled data against an existing encoding. The files may be saved in another way than
  // the training files were. Fails as ScanTraining does.
  static absl::StatusOr<Dataset> ScanWith(const std::vector<std::string>& patterns,
                                          const Encoding& encoding, uint32_t batch_size,
                                          const ScanOptions& scan = {});

  // Checks records to be scored against an encoding. The label may be absent, empty or anything at
  // all, and every minibatch's labels are 0. Fails as ScanTraining does.
  static absl::StatusOr<Dataset> ScanToPredict(const std::vector<std::string>& patterns,
                                               const Encoding& encoding, uint32_t batch_size,
                                               const ScanOptions& scan = {});

  const Encoding& encoding() const;
  const std::vector<std::string>& files() const;  // Absolute paths.
  uint64_t records() const;                       // At least 1.
  uint64_t batch_count() const;                   // ceil(records / batch_size).

  // A hash of the records' text, in order, and of where their columns are. The files' names and
  // times, their line ends, and how the records are split between them make no difference.
  uint64_t fingerprint() const;

  // Minibatch `index` < batch_count() of an epoch, in which each record appears once. Without a
  // seed the order is the input's. The records depend only on the arguments, the batch size and
  // the record count, not on how the files were saved or split.
  BatchRanges Batch(uint64_t index, std::optional<uint64_t> shuffle_seed) const;

  // Records in the input's order. They must be there.
  BatchRanges Slice(uint64_t first, uint32_t count) const;

  // The files' paths, sizes and dialects, for BatchReader::Open.
  std::string SerializeSource() const;

  // The size of the text of the files that are packed.
  uint64_t unpacked_bytes() const;

  // One line for the user: the record and file counts, and how the files are read.
  std::string Describe() const;

 private:
  struct State;
  explicit Dataset(State state);

  static absl::StatusOr<Dataset> ScanAgainst(const std::vector<std::string>& patterns,
                                             const Encoding& encoding, ProfileGoal goal,
                                             Purpose purpose, uint32_t batch_size,
                                             const ScanOptions& scan);

  std::shared_ptr<const State> state_;
};

}  // namespace tensorkeep::data
