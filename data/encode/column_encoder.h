#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/encode/record_encoder.h"
#include "data/encode/text_column.h"

namespace tensorkeep::data {

// The columns that records need in order to be scored. Those of a table without a header are
// numbered from 1. A line of LIBSVM or libFFM is one cell of the column "features".
std::vector<std::string> FeatureColumns(const Encoding& encoding);

// Encodes records that come as columns, to be scored. It matches, checks and encodes them as the
// scan and the workers do a file's. For one thread at a time.
class ColumnEncoder {
 public:
  // `date_order` is for dates that do not tell their own.
  ColumnEncoder(const Encoding& encoding, std::optional<DateOrder> date_order);

  // Checks every record, and returns their number. An error names the column.
  absl::StatusOr<size_t> Start(std::span<const TextColumn> columns);

  // Encodes some of the records that Start has taken, whose columns must still be there.
  absl::StatusOr<Minibatch> Encode(size_t begin, size_t end);

 private:
  absl::Status Match();
  absl::Status Check();

  const Encoding encoding_;
  const std::optional<DateOrder> date_order_;
  RecordEncoder encoder_;
  std::span<const TextColumn> columns_;
  std::optional<std::vector<std::string>> names_;  // That `dialect_` was matched for.
  Dialect dialect_;
};

}  // namespace tensorkeep::data
