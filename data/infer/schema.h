#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/infer/labels.h"
#include "data/infer/numbers.h"
#include "data/read/format.h"
#include "data/values/words.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

inline constexpr int kEncodingVersion = 2;

enum class ColumnRole : uint8_t {
  kUndecided,  // Only during the scan.
  kLabel,
  kWeight,
  kNumeric,
  kCategorical,
  kList,
  kTime,
  kIgnored,
  kAwaited,  // It has had no value yet. It has a field, which a later run may fill.
  kEmpty,    // It had no value, and has no field. A closing separator makes such a column.
};

// As it is stored.
std::string RoleName(ColumnRole role);

struct Column {
  bool is_feature() const { return role >= ColumnRole::kNumeric && role <= ColumnRole::kTime; }
  bool has_field() const { return is_feature() || role == ColumnRole::kAwaited; }
  bool is_read() const { return role != ColumnRole::kIgnored && role != ColumnRole::kEmpty; }

  std::string name;  // May be empty.
  ColumnRole role = ColumnRole::kUndecided;
  Spelling spelling = Spelling::kAnyCase;
  bool is_flag = false;           // Words such as "yes" stand for 1 and 0.
  bool has_only_numbers = false;  // Its categories did in training, so 3e3 and 3,001 are whole.
  NumericCoding numeric;
  bool splits_at_spaces = false;  // A list.

  // If training had few categories, each often: their hashes in ascending order, and one's text.
  std::vector<uint64_t> closed_set;
  std::string example;
};

// The text that stands for a categorical column's cell, which may point into `scratch`.
std::string_view CategoryIn(const Column& column, std::string_view cell, std::string& scratch);

// The quantity in a numeric column's cell.
absl::StatusOr<double> QuantityIn(const Column& column, std::string_view cell);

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
    while (columns[needed - 1].role >= ColumnRole::kAwaited) --needed;
    return needed;
  }

  int version = kEncodingVersion;
  Format format = Format::kLibsvm;
  LabelCoding label;
  uint32_t field_count = 1;
  double mean_features_per_record = 1;

  // Tables. The fields are numbered in the order of their columns.
  std::vector<Column> columns;
  bool has_header = false;

  // LIBSVM and libFFM, by feature index.
  absl::flat_hash_map<int64_t, Scaling> scalings;
};

}  // namespace tensorkeep::data
