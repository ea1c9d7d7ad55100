#include "data/dataset.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/hash.h"
#include "data/infer/scan.h"
#include "data/read/format.h"

namespace tensorkeep::data {
namespace {

// A shuffle moves chunks of consecutive records.
// Longer chunks mean fewer reads, and shorter ones a better mix. They grow only when the data has
// plenty of them, and never so far that a minibatch comes from just a few places.
uint64_t ChunkSize(uint64_t records, uint64_t batch_size) {
  constexpr uint64_t kFewestChunks = 8192;
  constexpr uint64_t kFewestChunksPerBatch = 32;
  return std::max<uint64_t>(1,
                            std::min(records / kFewestChunks, batch_size / kFewestChunksPerBatch));
}

absl::StatusOr<RecordIndex> EmptyIndex(uint32_t batch_size) {
  if (batch_size == 0) return BadInput("the batch size must be at least 1");
  return RecordIndex(ChunkSize(UINT64_MAX, batch_size));
}

}  // namespace

// A Feistel network permutes the enclosing power of four, and is applied again until it lands
// inside the range.
uint64_t Permute(uint64_t index, uint64_t size, uint64_t seed) {
  constexpr uint64_t kRounds = 6;
  const auto half_bits = (std::bit_width(size - 1) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = index >> half_bits;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (Mix(HashCombine(seed, round) ^ right) & mask));
    }
    index = (left << half_bits) | right;
  } while (index >= size);
  return index;
}

struct Dataset::State {
  ScannedData data;
  uint32_t batch_size = 0;
  std::vector<std::string> paths;
  Encoding encoding;  // Has taken over the scan's schema.
};

Dataset::Dataset(State state) {
  for (const SourceFile& file : state.data.source.files) state.paths.push_back(file.path);
  state.encoding = Encoding(std::move(state.data.schema));
  state_ = std::make_shared<const State>(std::move(state));
}

absl::StatusOr<Dataset> Dataset::ScanTraining(const std::vector<std::string>& patterns,
                                              const DataOptions& options, uint32_t batch_size,
                                              const ScanOptions& scan) {
  TK_ASSIGN_OR_RETURN(RecordIndex index, EmptyIndex(batch_size));
  TK_ASSIGN_OR_RETURN(ScannedData data, ScanToLearn(patterns, options, std::move(index), scan));
  return Dataset({.data = std::move(data), .batch_size = batch_size});
}

absl::StatusOr<Dataset> Dataset::ScanAgainst(const std::vector<std::string>& patterns,
                                             const Encoding& encoding, ProfileGoal goal,
                                             Purpose purpose, uint32_t batch_size,
                                             const ScanOptions& scan) {
  TK_ASSIGN_OR_RETURN(RecordIndex index, EmptyIndex(batch_size));
  TK_ASSIGN_OR_RETURN(ScannedData data, ScanToCheck(patterns, encoding.schema(), goal, purpose,
                                                    std::move(index), scan));
  return Dataset({.data = std::move(data), .batch_size = batch_size});
}

absl::StatusOr<Dataset> Dataset::ScanToContinue(const std::vector<std::string>& patterns,
                                                const Encoding& encoding, uint32_t batch_size,
                                                const ScanOptions& scan) {
  return ScanAgainst(patterns, encoding, ProfileGoal::kExtend, Purpose::kLabelled, batch_size,
                     scan);
}

absl::StatusOr<Dataset> Dataset::ScanWith(const std::vector<std::string>& patterns,
                                          const Encoding& encoding, uint32_t batch_size,
                                          const ScanOptions& scan) {
  return ScanAgainst(patterns, encoding, ProfileGoal::kCheck, Purpose::kLabelled, batch_size, scan);
}

absl::StatusOr<Dataset> Dataset::ScanToPredict(const std::vector<std::string>& patterns,
                                               const Encoding& encoding, uint32_t batch_size,
                                               const ScanOptions& scan) {
  return ScanAgainst(patterns, encoding, ProfileGoal::kCheck, Purpose::kScoring, batch_size, scan);
}

const Encoding& Dataset::encoding() const { return state_->encoding; }
const std::vector<std::string>& Dataset::files() const { return state_->paths; }
uint64_t Dataset::records() const { return state_->data.index.records(); }
uint64_t Dataset::fingerprint() const { return state_->data.fingerprint; }
uint64_t Dataset::batch_count() const { return (records() - 1) / state_->batch_size + 1; }

BatchRanges Dataset::Batch(uint64_t index, std::optional<uint64_t> shuffle_seed) const {
  if (index >= batch_count()) return {};
  const RecordIndex& record_index = state_->data.index;
  const uint64_t begin = index * state_->batch_size;
  const uint64_t end = std::min(begin + state_->batch_size, records());
  BatchRanges batch{.records = static_cast<uint32_t>(end - begin)};
  if (!shuffle_seed) return Slice(begin, batch.records);
  // The epoch is the whole chunks in permuted order, then the few records left over.
  const uint64_t chunk_size = ChunkSize(records(), state_->batch_size);
  const uint64_t chunks = records() / chunk_size;
  for (uint64_t at = begin; at < end;) {
    const uint64_t place = at / chunk_size;
    const uint64_t chunk = place < chunks ? Permute(place, chunks, *shuffle_seed) : place;
    const uint64_t count = std::min((place + 1) * chunk_size, end) - at;
    record_index.Locate(chunk * chunk_size + at % chunk_size, count, batch.ranges);
    at += count;
  }
  return batch;
}

BatchRanges Dataset::Slice(uint64_t first, uint32_t count) const {
  BatchRanges batch{.records = count};
  state_->data.index.Locate(first, count, batch.ranges);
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
