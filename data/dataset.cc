#include "data/dataset.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "data/infer/scan.h"
#include "data/permutation.h"
#include "data/read/bad_input.h"

namespace tensorkeep::data {
namespace {

// Longer blocks mean fewer reads, and shorter ones a better mix. They grow only when the data has
// plenty of them, and never so far that a minibatch comes from just a few places.
uint64_t BlockSize(uint64_t records, uint64_t batch_size) {
  constexpr uint64_t kFewestBlocks = 8192;
  constexpr uint64_t kFewestBlocksPerBatch = 32;
  return std::max<uint64_t>(1,
                            std::min(records / kFewestBlocks, batch_size / kFewestBlocksPerBatch));
}

absl::StatusOr<RecordIndex> EmptyIndex(uint32_t batch_size) {
  if (batch_size == 0) return BadInput("the batch size must be at least 1");
  return RecordIndex(BlockSize(UINT64_MAX, batch_size));
}

}  // namespace

struct Dataset::State {
  ScannedData data;
  uint32_t batch_size = 0;
  std::vector<std::string> paths;
};

Dataset::Dataset(State state) {
  for (const SourceFile& file : state.data.source.files) state.paths.push_back(file.path);
  state_ = std::make_shared<const State>(std::move(state));
}

absl::StatusOr<Dataset> Dataset::ScanTraining(const std::vector<std::string>& patterns,
                                              const DataOptions& options, uint32_t batch_size,
                                              const ScanProgress& progress) {
  TK_ASSIGN_OR_RETURN(RecordIndex index, EmptyIndex(batch_size));
  TK_ASSIGN_OR_RETURN(ScannedData data, ScanToLearn(patterns, options, std::move(index), progress));
  return Dataset({.data = std::move(data), .batch_size = batch_size});
}

absl::StatusOr<Dataset> Dataset::ScanWith(const std::vector<std::string>& patterns,
                                          const Encoding& encoding, uint32_t batch_size,
                                          const ScanProgress& progress) {
  TK_ASSIGN_OR_RETURN(RecordIndex index, EmptyIndex(batch_size));
  TK_ASSIGN_OR_RETURN(ScannedData data, ScanToCheck(patterns, encoding, Purpose::kLabelled,
                                                    std::move(index), progress));
  return Dataset({.data = std::move(data), .batch_size = batch_size});
}

absl::StatusOr<Dataset> Dataset::ScanToPredict(const std::vector<std::string>& patterns,
                                               const Encoding& encoding, uint32_t batch_size,
                                               const ScanProgress& progress) {
  TK_ASSIGN_OR_RETURN(RecordIndex index, EmptyIndex(batch_size));
  TK_ASSIGN_OR_RETURN(ScannedData data, ScanToCheck(patterns, encoding, Purpose::kScoring,
                                                    std::move(index), progress));
  return Dataset({.data = std::move(data), .batch_size = batch_size});
}

const Encoding& Dataset::encoding() const { return state_->data.encoding; }
const std::vector<std::string>& Dataset::files() const { return state_->paths; }
const std::vector<std::string>& Dataset::warnings() const { return state_->data.warnings; }
uint64_t Dataset::records() const { return state_->data.index.records(); }
uint64_t Dataset::fingerprint() const { return state_->data.fingerprint; }
uint64_t Dataset::batch_count() const { return (records() - 1) / state_->batch_size + 1; }

BatchRanges Dataset::Batch(uint64_t index, std::optional<uint64_t> shuffle_seed) const {
  if (index >= batch_count()) return {};
  const RecordIndex& record_index = state_->data.index;
  const uint64_t begin = index * state_->batch_size;
  const uint64_t end = std::min(begin + state_->batch_size, records());
  BatchRanges batch{.records = static_cast<uint32_t>(end - begin)};
  if (!shuffle_seed) {
    record_index.Locate(begin, end - begin, batch.ranges);
    return batch;
  }
  // The epoch is the whole blocks in permuted order, then the few records left over.
  const uint64_t block_size = BlockSize(records(), state_->batch_size);
  const uint64_t blocks = records() / block_size;
  for (uint64_t at = begin; at < end;) {
    const uint64_t slot = at / block_size;
    const uint64_t block = slot < blocks ? Permute(slot, blocks, *shuffle_seed) : slot;
    const uint64_t count = std::min((slot + 1) * block_size, end) - at;
    record_index.Locate(block * block_size + at % block_size, count, batch.ranges);
    at += count;
  }
  return batch;
}

std::string Dataset::SerializeSource() const { return state_->data.source.Serialize(); }

uint64_t Dataset::unpacked_bytes() const {
  uint64_t bytes = 0;
  for (const SourceFile& file : state_->data.source.files)
    bytes += file.unpacked ? file.text_size() : 0;
  return bytes;
}

std::string Dataset::Describe() const {
  return absl::StrFormat("%d record%s in %d file%s (%s)", records(), records() == 1 ? "" : "s",
                         files().size(), files().size() == 1 ? "" : "s",
                         absl::StrJoin(state_->data.forms, "; "));
}

}  // namespace tensorkeep::data
