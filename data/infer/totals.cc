#include "data/infer/totals.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <string>

#include "data/read/cells.h"
#include "data/values/numbers.h"
#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

// Whether the text starts with the name of such a row, and not with a phrase such as Total Recall.
bool NamesATotal(std::string_view text) {
  static constexpr std::array<std::string_view, 13> kWords = {
      "total",  "totals", "totale",  "grand total", "subtotal", "sum", "summe",
      "gesamt", "mean",   "average", "合计",        "总计",     "合計"};
  const auto equal = [](char lower, char c) { return lower == absl::ascii_tolower(c); };
  return !text.empty() && !IsDigit(text[0]) && std::ranges::any_of(kWords, [&](auto word) {
    if (text.size() < word.size() || !std::equal(word.begin(), word.end(), text.begin(), equal)) {
      return false;
    }
    const size_t next = text.find_first_not_of(' ', word.size());
    return next == std::string_view::npos ||
           (next > word.size() ? !absl::ascii_isalpha(text[next])
                               : !absl::ascii_isalnum(text[next]));
  });
}

}  // namespace

bool IsTotalRow(const FileHead& head, std::string_view row) {
  if (head.format != Format::kTable || head.is_parquet) return false;
  const auto start = std::ranges::find_if(
      row, [&](char c) { return c != '"' && !IsBlank(c) && c != head.separator[0]; });
  CellSplitter splitter;
  if (!NamesATotal({start, row.end()}) || !splitter.Split(row, head.separator).ok()) return false;
  const std::span<const std::string_view> cells = splitter.cells();
  const size_t named = std::ranges::find_if_not(cells, &std::string_view::empty) - cells.begin();
  if (named >= std::min<size_t>(cells.size(), head.width)) return false;
  const auto is_word = [](std::string_view cell) {
    return !IsMissing(cell) && !ParseCellNumber(cell) && !IsFormattedNumber(cell);
  };
  if (std::ranges::any_of(cells.subspan(named + 1), is_word)) return false;

  // A record may have a category that is named Total. Then its other cells are like the others'.
  const auto is_named = [&](const auto& record) { return record[named] == cells[named]; };
  const size_t namesakes = std::ranges::count_if(head.records, is_named);
  if (namesakes > 1 || namesakes == head.records.size()) return false;
  const auto no_record_has = [&](size_t column, const auto& holds) {
    return std::ranges::none_of(head.records, [&](const auto& record) {
      return !NamesATotal(record[named]) && holds(record[column]);
    });
  };
  if (cells.size() < head.width || no_record_has(named, is_word)) return true;
  if (head.records.size() <= 3) return false;
  size_t numbers = 0;
  size_t sums = 0;
  for (size_t column = 0; column < head.width; ++column) {
    const auto is_missing = [](std::string_view cell) { return IsMissing(cell); };
    if (cells[column].empty() && no_record_has(column, is_missing)) return true;
    const double size = std::abs(ParseCellNumber(cells[column]).value_or(0));
    if (size == 0) continue;
    ++numbers;
    const auto is_near = [&](std::string_view cell) {
      return 3 * std::abs(ParseCellNumber(cell).value_or(0)) >= size;
    };
    sums += no_record_has(column, is_near) ? 1 : 0;
  }
  return 2 * sums > numbers;
}

}  // namespace tensorkeep::data
