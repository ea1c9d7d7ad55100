#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "data/infer/labels.h"
#include "data/infer/numbers.h"
#include "data/read/format.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

enum class ColumnRole : uint8_t {
  kUndecided,  // Only during the scan.
  kLabel,
  kCategorical,
  kNumeric,
  kIgnored,
  kEmpty,  // It had no value in training. Unlike an ignored column, it may be cut off a row's end.
};

// A sample of a column's categories, as hashes: the exact spelling's, by the loose one's. Spellings
// are loosely the same if they differ in letter case, Unicode form or a closing full stop.
using Spellings = std::map<uint64_t, uint64_t>;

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

// What a user would pass to mean this column: its name, or else its number.
std::string ColumnName(const std::vector<Column>& columns, size_t index);

// What the scan has learnt from the training files: how to read the label, and what each column or
// feature holds. An Encoding applies it.
struct Schema {
  // Versioned JSON, which reads back exactly. Checkpoints store it.
  std::string Serialize() const;
  static absl::StatusOr<Schema> Parse(std::string_view text);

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
