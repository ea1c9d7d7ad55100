#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "data/batch_reader.h"
#include "data/dataset.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::data {

struct Record {
  friend bool operator==(const Record&, const Record&) = default;
  friend void PrintTo(const Record& record, std::ostream* out) {
    *out << record.label << testing::PrintToString(record.ids)
         << testing::PrintToString(record.values);
  }

  float label = 0;
  std::vector<int64_t> ids;
  std::vector<float> values;
  std::vector<uint32_t> fields;
  float weight = 1;
};
using Records = std::vector<Record>;

// One epoch, read as a worker would: from nothing but the serialized source and encoding.
inline absl::StatusOr<Records> ReadEpoch(const Dataset& dataset,
                                         std::optional<uint64_t> seed = std::nullopt) {
  TK_ASSIGN_OR_RETURN(const Encoding encoding, Encoding::Parse(dataset.encoding().Serialize()));
  TK_ASSIGN_OR_RETURN(BatchReader reader, BatchReader::Open(dataset.SerializeSource(), encoding));
  Records records;
  for (uint64_t index = 0; index < dataset.batch_count(); ++index) {
    const BatchRanges where = dataset.Batch(index, seed);
    TK_ASSIGN_OR_RETURN(const Minibatch batch, reader.Read(where.ranges));
    EXPECT_EQ(batch.size(), where.records);
    for (size_t r = 0; r < batch.size(); ++r) {
      const auto part = [&](const auto& all) {
        return std::vector(all.begin() + batch.offsets[r], all.begin() + batch.offsets[r + 1]);
      };
      records.push_back({batch.labels[r], part(batch.ids), part(batch.values), part(batch.fields),
                         batch.weight(r)});
    }
  }
  return records;
}

inline auto IsBadInput(const std::string& text) {
  return StatusIs(absl::StatusCode::kInvalidArgument, text);
}

class DataTest : public testing::Test {
 protected:
  static constexpr uint32_t kBatchSize = 3;

  absl::StatusOr<Dataset> Scan(std::string_view content, const DataOptions& options = {},
                               const ReadOptions& read = {}) {
    return Dataset::ScanTraining({dir_.Write("train", content)}, options, kBatchSize,
                                 {.read = read});
  }

  absl::StatusOr<Dataset> ScanEval(std::string_view content, const Dataset& training,
                                   const ReadOptions& read = {}) {
    return Dataset::ScanWith({dir_.Write("eval", content)}, training.encoding(), kBatchSize,
                             {.read = read});
  }

  // Fails the test, and returns no records, on an error.
  static Records Read(const absl::StatusOr<Dataset>& dataset,
                      std::optional<uint64_t> seed = std::nullopt) {
    const absl::StatusOr<Records> records =
        dataset.ok() ? ReadEpoch(*dataset, seed) : dataset.status();
    EXPECT_OK(records);
    return records.value_or(Records());
  }

  ScratchDir dir_;
};

}  // namespace tensorkeep::data
