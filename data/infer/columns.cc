#include "data/infer/columns.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/text.h"
#include "data/read/cells.h"

namespace tensorkeep::data {
namespace {

using namespace std::string_view_literals;
using Words = std::span<const std::string_view>;

constexpr std::array kLabelNames = {"label"sv, "click"sv, "clicked"sv, "is_click"sv, "target"sv};
constexpr std::array kWeakLabelNames = {"y"sv, "class"sv};  // These also name features.
constexpr std::array kEntities = {
    "user"sv,     "item"sv, "movie"sv, "product"sv,  "customer"sv, "ad"sv,  "session"sv,
    "campaign"sv, "site"sv, "app"sv,   "category"sv, "device"sv,   "zip"sv, "zipcode"sv,
    "zip_code"sv, "sku"sv,  "uid"sv,   "iid"sv,      "postcode"sv};

bool Contains(Words words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

// True for user_id, userId, userid and user, but not for paid or GRID.
bool IsIdName(std::string_view name) {
  const std::string folded = Folded(name);
  if (folded == "id" || folded.starts_with("id_") || Contains(kEntities, folded)) return true;
  if (!folded.ends_with("id")) return false;
  const std::string_view stem = std::string_view(folded).substr(0, folded.size() - 2);
  const bool camel_case =
      name.ends_with("Id") || (name.ends_with("ID") && absl::ascii_islower(name[name.size() - 3]));
  return camel_case || "_- ."sv.find(stem.back()) != std::string_view::npos ||
         Contains(kEntities, stem);
}

// The row numbers that pandas and R save before the first column.
bool IsRowIndex(const FileHead& head, size_t index) {
  return head.has_header && index == 0 && (head.names[0].empty() || head.names[0] == "Unnamed: 0");
}

std::string ListColumns(const FileHead& head) {
  constexpr size_t kShown = 30;
  if (head.names.back().empty() && !head.has_header) {
    return absl::StrCat("the file has no header, so give a number from 1 to ", head.width);
  }
  const auto shown = std::span(head.names).first(std::min(head.names.size(), kShown));
  const auto quoted = [](std::string* out, const std::string& name) { *out += base::Quote(name); };
  return absl::StrCat("the columns are ", absl::StrJoin(shown.begin(), shown.end(), ", ", quoted),
                      head.width > kShown ? ", ..." : "");
}

template <class Predicate>
std::vector<size_t> ColumnsWhere(const FileHead& head, Predicate matches) {
  std::vector<size_t> found;
  for (size_t i = 0; i < head.names.size(); ++i) {
    if (matches(head.names[i])) found.push_back(i);
  }
  return found;
}

absl::StatusOr<size_t> FindColumn(const FileHead& head, std::string_view flag,
                                  const std::string& column) {
  size_t number = 0;
  if (absl::SimpleAtoi(column, &number) && number >= 1 && number <= head.width) return number - 1;
  std::vector<size_t> found = ColumnsWhere(head, [&](const auto& name) { return name == column; });
  if (found.empty()) {
    found = ColumnsWhere(head, [&](const auto& name) { return Folded(name) == Folded(column); });
  }
  if (found.size() == 1) return found[0];
  if (found.empty() || column.empty()) {
    return BadInput("%s %s is not a column; %s", flag, base::Quote(column), ListColumns(head));
  }
  return BadInput("%s %s could be column %d or %d; give its number", flag, base::Quote(column),
                  found[0] + 1, found[1] + 1);
}

absl::StatusOr<size_t> FindLabel(const FileHead& head, const DataOptions& options) {
  if (!options.label.empty()) return FindColumn(head, "--label", options.label);
  for (const Words names : {Words(kLabelNames), Words(kWeakLabelNames)}) {
    const std::vector<size_t> found =
        ColumnsWhere(head, [names](const auto& name) { return Contains(names, Folded(name)); });
    if (found.size() == 1) return found[0];
    if (found.size() > 1) {
      return BadInput("the label could be %s or %s; choose with --label",
                      base::Quote(head.names[found[0]]), base::Quote(head.names[found[1]]));
    }
  }
  return BadInput("pass --label with the column to predict; %s", ListColumns(head));
}

absl::Status Assign(const FileHead& head, std::string_view flag,
                    const std::vector<std::string>& names, ColumnRole role,
                    std::vector<Column>& columns) {
  for (const std::string& name : names) {
    TK_ASSIGN_OR_RETURN(const size_t index, FindColumn(head, flag, name));
    ColumnRole& current = columns[index].role;
    if (current != ColumnRole::kUndecided && current != role) {
      return BadInput("%s %s: that column is already %s", flag, base::Quote(name),
                      current == ColumnRole::kLabel ? "the label" : "ignored");
    }
    current = role;
  }
  return absl::OkStatus();
}

bool IsRead(const Column& column, Purpose purpose) {
  return purpose == Purpose::kScoring ? column.is_feature() : column.is_read();
}

absl::StatusOr<Dialect> MatchByName(const std::vector<Column>& columns, const FileHead& head,
                                    Purpose purpose) {
  // Columns that share a name are matched in order.
  absl::flat_hash_map<std::string, std::vector<uint32_t>> unmatched;
  for (uint32_t i = head.width; i-- > 0;) unmatched[Folded(head.names[i])].push_back(i);
  Dialect dialect{.separator = head.separator, .width = head.width, .purpose = purpose};
  for (const Column& column : columns) {
    const bool is_read = IsRead(column, purpose);
    std::vector<uint32_t>& positions = unmatched[Folded(column.name)];
    if (positions.empty() && is_read) {
      return BadInput("the column %s of the training data is missing; %s", base::Quote(column.name),
                      ListColumns(head));
    }
    dialect.positions.push_back(is_read ? positions.back() : 0);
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
    dialect.positions.push_back(IsRead(column, purpose) ? position : 0);
    if (!lacks_label || column.role != ColumnRole::kLabel) ++position;
  }
  dialect.width = std::min(head.width, position);  // Cells beyond it will have to be empty.
  return dialect;
}

}  // namespace

absl::StatusOr<std::vector<Column>> AssignRoles(const FileHead& head, const DataOptions& options) {
  std::vector<Column> columns;
  columns.reserve(head.names.size());
  for (const std::string& name : head.names) columns.push_back({.name = name});
  TK_ASSIGN_OR_RETURN(const size_t label, FindLabel(head, options));
  columns[label].role = ColumnRole::kLabel;
  TK_RETURN_IF_ERROR(Assign(head, "--ignore", options.ignore, ColumnRole::kIgnored, columns));
  TK_RETURN_IF_ERROR(
      Assign(head, "--categorical", options.categorical, ColumnRole::kCategorical, columns));
  for (size_t i = 0; i < columns.size(); ++i) {
    Column& column = columns[i];
    if (column.role != ColumnRole::kUndecided) continue;
    if (IsRowIndex(head, i)) {
      column.role = ColumnRole::kIgnored;
    } else if (head.is_criteo ? column.name.starts_with('C') : IsIdName(column.name)) {
      column.role = ColumnRole::kCategorical;
    }
  }
  return columns;
}

absl::StatusOr<Dialect> MatchColumns(const Schema& schema, const FileHead& head, Purpose purpose) {
  return schema.has_header && head.has_header ? MatchByName(schema.columns, head, purpose)
                                              : MatchByPosition(schema, head, purpose);
}

bool IsUsualLabelName(std::string_view name) {
  const std::string folded = Folded(name);
  return Contains(kLabelNames, folded) || Contains(kWeakLabelNames, folded);
}

bool IsHexId(std::string_view cell) {
  return cell.size() >= 6 && std::ranges::all_of(cell, absl::ascii_isxdigit);
}

}  // namespace tensorkeep::data
