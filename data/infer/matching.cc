#include "data/infer/matching.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/text.h"
#include "data/infer/columns.h"
#include "data/infer/names.h"
#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

bool IsRead(const Column& column, Purpose purpose) {
  return purpose == Purpose::kScoring ? column.is_feature() : column.is_read();
}

// The same for "user_id", "user id" and "userid", and never a name's own key.
std::string Loosened(std::string key) {
  std::erase_if(key, [](char c) { return c == ' ' || c == '_' || c == '-' || c == '.'; });
  return " " + key;
}

absl::StatusOr<Dialect> MatchByName(const std::vector<Column>& columns, const FileHead& head,
                                    Purpose purpose) {
  // Columns that share a name are matched in order.
  absl::flat_hash_map<std::string, std::vector<uint32_t>> unmatched;
  absl::flat_hash_set<std::string> keys;
  for (const Column& column : columns) keys.insert(NameKey(column.name));
  for (uint32_t i = head.width; i-- > 0;) {
    const std::string key = NameKey(head.names[i]);
    unmatched[keys.contains(key) ? key : Loosened(key)].push_back(i);
  }
  Dialect dialect{.separator = head.separator, .width = head.width, .purpose = purpose};
  for (const Column& column : columns) {
    const bool is_read = IsRead(column, purpose);
    const bool is_optional =
        column.role == ColumnRole::kWeight || column.role == ColumnRole::kAwaited;
    const std::string key = NameKey(column.name);
    std::vector<uint32_t>& positions = unmatched[unmatched.contains(key) ? key : Loosened(key)];
    if (positions.empty() && is_read && !is_optional) {
      return BadInput("the column %s of the training data is missing; %s", base::Quote(column.name),
                      ListColumns(head.names));
    }
    dialect.positions.push_back(is_read && !positions.empty() ? positions.back() : kNoCell);
    if (!positions.empty()) positions.pop_back();
  }
  return dialect;
}

// Fewer values than this may all be 0 or 1 by chance.
constexpr size_t kConvincingLabels = 8;

constexpr const char* kLabelAdvice =
    "give it every column of the training data, in which the label may be empty, and no others";

// What a column's first cells are.
struct Tally {
  size_t labels = 0;
  size_t others = 0;  // Apart from the missing.
};

Tally TallyColumn(const LabelCoding& coding, const FileHead& head, size_t column) {
  Tally tally;
  for (const std::vector<std::string>& cells : head.records) {
    if (IsMissing(cells[column])) continue;
    // Any number could be a regression's label, so none is evidence.
    const bool is_label =
        coding.objective == Objective::kBinary && coding.Encode(cells[column]).ok();
    ++(is_label ? tally.labels : tally.others);
  }
  return tally;
}

bool IsUsedFrom(const FileHead& head, size_t column) {
  return head.has_header || std::ranges::any_of(head.records, [column](const auto& cells) {
           return std::any_of(cells.begin() + column, cells.end(),
                              [](const auto& cell) { return !cell.empty(); });
         });
}

// With one column fewer than in training, the one left out might be a feature.
absl::Status CheckNoLabels(const Schema& schema, const FileHead& head, size_t label) {
  const size_t position = std::min<size_t>(label, head.width - 1);
  const Column& read_as = schema.columns[position < label ? position : position + 1];
  const bool two_valued = read_as.role == ColumnRole::kNumeric && !read_as.numeric.scaling;
  const Tally tally = TallyColumn(schema.label, head, position);
  if (two_valued || tally.others > 0 || tally.labels < kConvincingLabels) return absl::OkStatus();
  return BadInput(
      "it has one column fewer than the training data, yet column %d looks like the label; %s",
      position + 1, kLabelAdvice);
}

// Whether a table to be scored, whose columns are matched by position, has left out the label's.
// Refuses one whose first records allow both readings, since the wrong one would shift features.
absl::StatusOr<bool> LacksLabelColumn(const Schema& schema, const FileHead& head) {
  const size_t needed = schema.needed_columns();
  const size_t label =
      std::ranges::find(schema.columns, ColumnRole::kLabel, &Column::role) - schema.columns.begin();
  if (head.width + 1 < needed) {
    return BadInput("it has %d columns, but the training data has %d, or %d without the label",
                    head.width, needed, needed - 1);
  }
  if (head.width + 1 == needed) {
    TK_RETURN_IF_ERROR(CheckNoLabels(schema, head, label));
    return true;
  }
  if (label + 1 == needed || IsUsedFrom(head, needed - 1)) return false;

  // Either the last column has no values, or the label is left out and a separator closes each row.
  if (TallyColumn(schema.label, head, label).others == 0) return false;
  if (schema.columns.size() > needed) return head.width < schema.columns.size();  // As in training.
  return BadInput(
      "its last column is empty, so column %d may be the label or a feature; remove the separator "
      "that closes each row, or leave the label's cells empty",
      label + 1);
}

absl::StatusOr<Dialect> MatchByPosition(const Schema& schema, const FileHead& head,
                                        Purpose purpose) {
  bool lacks_label = false;
  if (purpose == Purpose::kScoring) {
    TK_ASSIGN_OR_RETURN(lacks_label, LacksLabelColumn(schema, head));
  } else if (head.width < schema.needed_columns()) {
    return BadInput("it has %d columns, but the training data has %d", head.width,
                    schema.needed_columns());
  }
  Dialect dialect{.separator = head.separator, .purpose = purpose};
  uint32_t position = 0;
  for (const Column& column : schema.columns) {
    dialect.positions.push_back(IsRead(column, purpose) && position < head.width ? position
                                                                                 : kNoCell);
    if (!lacks_label || column.role != ColumnRole::kLabel) ++position;
  }
  dialect.width = std::min(head.width, position);  // Cells beyond it will have to be empty.
  return dialect;
}

}  // namespace

absl::StatusOr<Dialect> MatchColumns(const Schema& schema, const FileHead& head, Purpose purpose) {
  return schema.has_header && head.has_header ? MatchByName(schema.columns, head, purpose)
                                              : MatchByPosition(schema, head, purpose);
}

}  // namespace tensorkeep::data
