#include "data/infer/label_column.h"

#include <algorithm>

#include "data/read/cells.h"

namespace tensorkeep::data {
namespace {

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
absl::Status CheckNoLabels(const EncodingSpec& spec, const FileHead& head, size_t label) {
  const size_t position = std::min<size_t>(label, head.width - 1);
  const Column& read_as = spec.columns[position < label ? position : position + 1];
  const bool two_valued = read_as.role == ColumnRole::kNumeric && !read_as.numeric.scaling;
  const Tally tally = TallyColumn(spec.label, head, position);
  if (two_valued || tally.others > 0 || tally.labels < kConvincingLabels) return absl::OkStatus();
  return BadInput(
      "it has one column fewer than the training data, yet column %d looks like the label; %s",
      position + 1, kLabelAdvice);
}

}  // namespace

absl::StatusOr<bool> LacksLabelColumn(const EncodingSpec& spec, const FileHead& head) {
  const size_t needed = spec.needed_columns();
  const size_t label =
      std::ranges::find(spec.columns, ColumnRole::kLabel, &Column::role) - spec.columns.begin();
  if (head.width + 1 < needed) {
    return BadInput("it has %d columns, but the training data has %d, or %d without the label",
                    head.width, needed, needed - 1);
  }
  if (head.width + 1 == needed) {
    TK_RETURN_IF_ERROR(CheckNoLabels(spec, head, label));
    return true;
  }
  if (label + 1 == needed || IsUsedFrom(head, needed - 1)) return false;

  // Either the last column has no values, or the label is left out and a separator closes each row.
  if (TallyColumn(spec.label, head, label).others == 0) return false;
  if (spec.columns.size() > needed) return head.width < spec.columns.size();  // As in training.
  return BadInput(
      "its last column is empty, so column %d may be the label or a feature; remove the separator "
      "that closes each row, or leave the label's cells empty",
      label + 1);
}

}  // namespace tensorkeep::data
