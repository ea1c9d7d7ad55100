#include "data/infer/columns.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "data/infer/names.h"
#include "data/values/numbers.h"

namespace tensorkeep::data {
namespace {

template <class Predicate>
std::vector<size_t> ColumnsWhere(std::span<const std::string> names, Predicate matches) {
  std::vector<size_t> found;
  for (size_t i = 0; i < names.size(); ++i) {
    if (matches(names[i])) found.push_back(i);
  }
  return found;
}

bool CountsRecords(const FileHead& head, size_t column) {
  const auto skips = [column](const auto& cells, const auto& next) {
    return ParseDigits(cells[column]).value_or(-2) + 1 != ParseDigits(next[column]);
  };
  return head.records.size() > 2 &&
         std::ranges::adjacent_find(head.records, skips) == head.records.end();
}

bool IsRowIndex(const FileHead& head, size_t column) {
  const std::string name = NameKey(head.names[column]);
  if (name.empty() || name.starts_with("unnamed: ") || name.starts_with("...")) return true;
  const bool may_be = name == "x" || name.starts_with("x.") || name == "index" || name == "level_0";
  return may_be && CountsRecords(head, column);
}

// How many of a table's first columns are row numbers that pandas or R has saved.
size_t CountRowIndexes(const FileHead& head) {
  size_t count = 0;
  while (head.has_header && count + 1 < head.width && IsRowIndex(head, count)) ++count;
  return count;
}

absl::StatusOr<size_t> FindLabel(const FileHead& head, const DataOptions& options) {
  if (!options.label.empty()) return FindColumn(head.names, "--label", options.label);
  for (const int likeness : {2, 1}) {
    const std::vector<size_t> found =
        ColumnsWhere(head.names, [=](const auto& name) { return LabelLikeness(name) == likeness; });
    if (found.size() == 1) return found[0];
    if (found.size() > 1) {
      return BadInput("the label could be %s or %s; choose with --label",
                      base::Quote(head.names[found[0]]), base::Quote(head.names[found[1]]));
    }
  }
  return BadInput("pass --label with the column to predict; %s", ListColumns(head.names));
}

absl::Status AssignGivenRoles(const FileHead& head, const DataOptions& options,
                              std::vector<Column>& columns) {
  const std::vector<std::string> weight(options.weight.empty() ? 0 : 1, options.weight);
  for (const auto& [flag, given, role] :
       {std::tuple("--ignore", &options.ignore, ColumnRole::kIgnored),
        std::tuple("--weight", &weight, ColumnRole::kWeight),
        std::tuple("--categorical", &options.categorical, ColumnRole::kCategorical),
        std::tuple("--numeric", &options.numeric, ColumnRole::kNumeric),
        std::tuple("--multi-valued", &options.multi_valued, ColumnRole::kList)}) {
    for (const std::string& name : *given) {
      TK_ASSIGN_OR_RETURN(const size_t index, FindColumn(head.names, flag, name));
      ColumnRole& current = columns[index].role;
      if (current != ColumnRole::kUndecided && current != role) {
        return BadInput(
            "%s %s: that column is already %s%s", flag, base::Quote(name),
            current == ColumnRole::kLabel || current == ColumnRole::kWeight ? "the " : "",
            RoleName(current));
      }
      current = role;
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Column>> AssignRoles(const FileHead& head, const DataOptions& options) {
  std::vector<Column> columns;
  columns.reserve(head.names.size());
  for (const std::string& name : head.names) columns.push_back({.name = name});
  TK_ASSIGN_OR_RETURN(const size_t label, FindLabel(head, options));
  columns[label].role = ColumnRole::kLabel;
  TK_RETURN_IF_ERROR(AssignGivenRoles(head, options, columns));
  const size_t row_indexes = CountRowIndexes(head);
  bool has_weight = !options.weight.empty();
  for (size_t i = 0; i < columns.size(); ++i) {
    Column& column = columns[i];
    if (column.role != ColumnRole::kUndecided) continue;
    const NameHint hint = HintOf(column.name);
    if (i < row_indexes || column.name.starts_with("__index_level_")) {
      column.role = ColumnRole::kIgnored;
    } else if (head.is_criteo && column.name.starts_with('C')) {
      column.role = ColumnRole::kCategorical;
    } else if (hint == NameHint::kList) {
      column.role = ColumnRole::kList;
    } else if (hint == NameHint::kWeight && !std::exchange(has_weight, true)) {
      column.role = ColumnRole::kWeight;
    } else if (hint == NameHint::kWeight) {
      return BadInput(
          "the column %s looks like a second weight; pass --ignore or --numeric with it",
          base::Quote(column.name));
    }
  }
  return columns;
}

absl::StatusOr<size_t> FindColumn(std::span<const std::string> names, std::string_view flag,
                                  const std::string& column) {
  size_t number = 0;
  if (absl::SimpleAtoi(column, &number) && number >= 1 && number <= names.size()) return number - 1;
  std::vector<size_t> found = ColumnsWhere(names, [&](const auto& name) { return name == column; });
  if (found.empty()) {
    found = ColumnsWhere(names, [&](const auto& name) { return NameKey(name) == NameKey(column); });
  }
  if (found.size() == 1) return found[0];
  if (found.empty() || column.empty()) {
    return BadInput("%s %s is not a column; %s", flag, base::Quote(column), ListColumns(names));
  }
  return BadInput("%s %s could be column %d or %d; give its number", flag, base::Quote(column),
                  found[0] + 1, found[1] + 1);
}

std::string ListColumns(std::span<const std::string> names) {
  constexpr size_t kShown = 30;
  if (std::ranges::all_of(names, &std::string::empty)) {
    return absl::StrCat("the file has no header, so give a number from 1 to ", names.size());
  }
  const auto shown = names.first(std::min(names.size(), kShown));
  const auto quoted = [](std::string* out, const std::string& name) { *out += base::Quote(name); };
  return absl::StrCat("the columns are ", absl::StrJoin(shown.begin(), shown.end(), ", ", quoted),
                      names.size() > kShown ? ", ..." : "");
}

}  // namespace tensorkeep::data
