#include "data/infer/separators.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/text.h"
#include "data/values/numbers.h"
#include "data/values/times.h"

namespace tensorkeep::data {
namespace {

using SampleRow = TableSample::Row;

template <class Predicate>
size_t CountRows(const TableSample& table, const Predicate& holds) {
  const auto row_holds = [&](const SampleRow* row) { return holds(*row); };
  return std::ranges::count_if(table.RowsOfItsWidth(), row_holds);
}

template <class Predicate>
bool MostRows(const TableSample& table, const Predicate& holds) {
  return 2 * CountRows(table, holds) > table.RowsOfItsWidth().size();
}

bool IsPlainNumber(std::string_view cell) {
  return !cell.empty() && IsDigit(cell.back()) && ParseCellNumber(cell);
}

// As in age:31, which is a feature of LIBSVM's relatives.
bool IsNamedValue(std::string_view cell) {
  const size_t colon = cell.rfind(':');
  return colon != std::string_view::npos && ParseNumber(cell.substr(colon + 1)) &&
         !ParseTime(cell, DateOrder::kDayFirst);
}

// Blanks may only pad the cells of another separator, or stand between words.
bool MayBeRight(const TableSample& table) {
  if (table.separator() != " " && table.separator() != "\t") return true;
  const bool pads = MostRows(table, [](const SampleRow& row) {
    const std::string& first = row.cells[0];
    return first.ends_with(',') || first.ends_with(';') || row.cells[1].starts_with('|') ||
           row.cells[1] == "," || row.cells[1] == ";";
  });
  return !pads && (table.separator() == "\t" ||
                   MostRows(table,
                            [](const SampleRow& row) {
                              return std::ranges::any_of(row.cells, IsPlainNumber) &&
                                     std::ranges::none_of(row.cells, IsNamedValue);
                            }) ||
                   table.RowsOfItsWidth().size() == 2);
}

// As in "1 |user u7 |item i3" and "1 | price:0.2 size:3".
bool IsVowpalWabbit(const TableSample& table) {
  return table.separator() == "|" && MostRows(table, [](const SampleRow& row) {
           const size_t pipe = row.text.find('|');
           const std::string& features = row.cells[1];
           const bool names_a_space = pipe + 1 < row.text.size() && row.text[pipe + 1] != ' ';
           return pipe > 0 && row.text[pipe - 1] == ' ' &&
                  features.find(' ') != std::string::npos &&
                  (names_a_space || IsNamedValue(features));
         });
}

bool IsControl(const TableSample& table) { return absl::ascii_iscntrl(table.separator()[0]); }

bool HasOnlyDecimalCommas(const TableSample& table) {
  const auto has_other_comma = [](const std::string& cell) {
    return cell.find(',') != std::string::npos && !IsPlainNumber(cell);
  };
  return MostRows(table, [&](const SampleRow& row) {
    return std::ranges::none_of(row.cells, has_other_comma);
  });
}

size_t CountStrayQuotes(const TableSample& table) {
  return CountRows(table, [](const SampleRow& row) {
    return std::ranges::any_of(
        row.cells, [](const std::string& cell) { return cell.find('"') != std::string::npos; });
  });
}

// Whether `one` is the separator rather than `other`, which is then only inside cells. It may be
// false both ways.
bool Beats(const TableSample& one, const TableSample& other) {
  const size_t rows = one.RowsOfItsWidth().size();
  const size_t other_rows = other.RowsOfItsWidth().size();
  const bool far_apart = 10 * std::min(rows, other_rows) < 9 * std::max(rows, other_rows);
  if (far_apart) return rows > other_rows;
  // No text or list has a tab in nearly every row.
  if (IsControl(one) != IsControl(other)) return IsControl(one);
  if (IsControl(one)) return one.separator() < other.separator();
  const bool has_space = one.separator() == " " || other.separator() == " ";
  if (rows != other_rows && !has_space) return rows > other_rows;

  const auto uses_decimal_commas = [](const TableSample& table, const TableSample& rival) {
    return rival.separator() == "," && (table.separator() == ";" || table.separator() == " ") &&
           HasOnlyDecimalCommas(table);
  };
  if (uses_decimal_commas(one, other) || uses_decimal_commas(other, one)) {
    // In 2,72 97 8 the comma may as well stand between a label and a list.
    const TableSample& other_way = one.separator() == "," ? other : one;
    const bool only_in_first_cell =
        rows == other_rows && (one.separator() == "," ? one : other).width() == 2 &&
        MostRows(other_way,
                 [](const SampleRow& row) { return row.cells[0].find(',') != std::string::npos; });
    return other.separator() == "," && !only_in_first_cell;
  }
  const size_t quotes = CountStrayQuotes(one);
  if (const size_t other_quotes = CountStrayQuotes(other); quotes != other_quotes) {
    return quotes < other_quotes;
  }
  const auto in_cell = [](const TableSample& table, const TableSample& rival, bool first) {
    return MostRows(table, [&](const SampleRow& row) {
      return (first ? row.cells.front() : row.cells.back()).find(rival.separator()) !=
             std::string::npos;
    });
  };
  const bool comes_first = in_cell(other, one, /*first=*/true);
  const bool comes_last = in_cell(other, one, /*first=*/false);
  if (one.separator() == " ") return false;
  if (other.separator() == " ") return !in_cell(one, other, true) || !in_cell(one, other, false);
  // A list is seldom the first column.
  return comes_first && (comes_last || one.separator() == ",");
}

}  // namespace

std::span<const std::string_view> UsualSeparators() {
  static constexpr std::array<std::string_view, 7> kUsual = {",",    "\t", ";", "|",
                                                             "\x01", "::", " "};
  return kUsual;
}

absl::StatusOr<const TableSample*> ChooseSeparator(std::span<const TableSample> tables) {
  std::vector<const TableSample*> rivals;
  for (const TableSample& table : tables) {
    if (MayBeRight(table)) rivals.push_back(&table);
  }
  if (rivals.empty()) return nullptr;
  const auto is_beaten = [&](const TableSample* table) {
    return std::ranges::any_of(
        rivals, [&](const TableSample* rival) { return rival != table && Beats(*rival, *table); });
  };
  std::vector<const TableSample*> left = rivals;
  std::erase_if(left, is_beaten);
  if (left.size() != 1) {
    const std::vector<const TableSample*>& named = left.empty() ? rivals : left;
    return BadInput("the separator could be %s or %s; choose with --separator",
                    base::Quote(named[0]->separator()), base::Quote(named[1]->separator()));
  }
  if (IsVowpalWabbit(*left[0])) {
    return BadInput(
        "it is in Vowpal Wabbit's format; save it as LIBSVM or CSV, or if it is a "
        "table, pass --separator");
  }
  return left[0];
}

}  // namespace tensorkeep::data
