#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string>
#include <vector>

#include "data/encode/numeric.h"
#include "data/infer/labels.h"
#include "data/infer/spellings.h"
#include "data/read/format.h"

namespace tensorkeep::data {

enum class ColumnRole : uint8_t {
  kUndecided,  // Only during the scan.
  kLabel,
  kCategorical,
  kNumeric,
  kIgnored,
  kEmpty,  // It had no value in training. Unlike an ignored column, it may be cut off a row's end.
};

struct Column {
  bool is_feature() const {
    return role == ColumnRole::kCategorical || role == ColumnRole::kNumeric;
  }
  bool is_read() const { return role != ColumnRole::kIgnored && role != ColumnRole::kEmpty; }

  std::string name;  // May be empty.
  ColumnRole role = ColumnRole::kUndecided;
  NumericCoding numeric;
  Spellings spellings;  // Only for warnings.
};

// The contents of an Encoding.
struct EncodingSpec {
  // A table's columns, without the empty ones at its end.
  size_t needed_columns() const {
    size_t needed = columns.size();
    while (columns[needed - 1].role == ColumnRole::kEmpty) --needed;
    return needed;
  }

  Format format = Format::kLibsvm;
  LabelCoding label;
  uint32_t field_count = 1;
  double mean_features_per_record = 1;

  // Tables. The feature columns are the fields, in order.
  std::vector<Column> columns;
  bool has_header = false;

  // LIBSVM and libFFM, by feature index.
  absl::flat_hash_map<int64_t, Scaling> scalings;
};

}  // namespace tensorkeep::data
