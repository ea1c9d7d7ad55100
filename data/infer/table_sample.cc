#include "data/infer/table_sample.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "data/infer/names.h"
#include "data/values/numbers.h"
#include "data/values/times.h"
#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

constexpr size_t kMaxTitleRows = 50;
constexpr size_t kCriteoIntegers = 13;
constexpr size_t kCriteoCategories = 26;

using Cells = std::span<const std::string>;

// A date counts as a number, as no column is named by one.
bool IsNumber(std::string_view cell) {
  return !IsMissing(cell) &&
         (ParseCellNumber(cell) || Undressed(cell) || ParseTime(cell, DateOrder::kDayFirst));
}
bool IsWord(std::string_view cell) { return !IsMissing(cell) && !IsNumber(cell); }
bool IsUsualLabelName(std::string_view cell) { return LabelLikeness(cell) > 0; }

// A single letter may well be a column's name.
bool IsTruthWord(std::string_view cell) { return cell.size() > 1 && ParseFlagWord(cell); }

size_t CountFilled(Cells cells) {
  return cells.size() - static_cast<size_t>(std::ranges::count(cells, std::string_view()));
}

size_t TrimmedSize(Cells cells) {
  while (!cells.empty() && cells.back().empty()) cells = cells.first(cells.size() - 1);
  return cells.size();
}

// The header that pandas gives to columns without names: 0,1,2,...
bool CountsFromZero(Cells cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return cells.size() >= 5;
}

// All of `names`, or half if those are words: a record may well hold a few that are numbers.
bool HasNames(Cells cells, std::span<const std::string> names) {
  std::set<std::string> folded;
  for (const std::string& cell : cells) folded.insert(NameKey(cell));
  size_t found = 0;
  size_t words = 0;
  for (const std::string& name : names) {
    if (!folded.contains(NameKey(name))) continue;
    ++found;
    if (IsWord(name)) ++words;
  }
  return found > 0 && (found == names.size() || 2 * words >= names.size());
}

std::vector<std::string> HeaderNames(Cells cells, size_t width) {
  std::vector<std::string> names;
  std::string scratch;
  for (const std::string& cell : cells)
    names.emplace_back(Category(cell, Spelling::kVersion1, scratch));
  if (names[0].starts_with("# ")) names[0].erase(0, 2);  // As NumPy writes a header.
  names.resize(width);
  return names;
}

std::vector<std::string> CriteoNames() {
  std::vector<std::string> names = {"label"};
  for (size_t i = 1; i <= kCriteoIntegers; ++i) names.push_back(absl::StrCat("I", i));
  for (size_t i = 1; i <= kCriteoCategories; ++i) names.push_back(absl::StrCat("C", i));
  return names;
}

}  // namespace

TableSample::TableSample(std::vector<Row> rows, FilePosition rest, std::string_view separator)
    : rows_(std::move(rows)), rest_(rest), separator_(separator) {
  std::map<size_t, size_t> rows_of_width;
  for (const Row& row : rows_) ++rows_of_width[row.cells.size()];
  size_t most = 0;
  for (const auto& [width, count] : rows_of_width) {
    if (width < 2 || count < most) continue;  // Titles may outnumber a short table's rows.
    most = count;
    width_ = width;
  }
  NameRowNamesColumn();
}

// R's write.table has no cell in its header for the rows' names, which come first and all differ.
void TableSample::NameRowNamesColumn() {
  const std::vector<const Row*> records = RowsOfItsWidth();
  if (width_ < 3 || records.size() < 2 || records.front() == rows_.data()) return;
  std::vector<std::string>& above = rows_[records.front() - rows_.data() - 1].cells;
  std::set<std::string_view> row_names;
  for (const Row* record : records) row_names.insert(record->cells.front());
  if (above.size() + 1 == width_ && std::ranges::all_of(above, IsWord) && UsedWidth(0) == width_ &&
      row_names.size() == records.size() && std::ranges::any_of(records.front()->cells, IsNumber)) {
    above.insert(above.begin(), "");
  }
}

std::vector<const TableSample::Row*> TableSample::RowsOfItsWidth() const {
  std::vector<const Row*> found;
  for (const Row& row : rows_) {
    if (row.cells.size() == width_) found.push_back(&row);
  }
  return found;
}

TableSample::Votes TableSample::Vote(size_t row, std::string_view label_name) const {
  Votes votes;
  const Cells cells = rows_[row].cells;
  std::vector<Cells> rows_below;
  for (const Row& below : std::span(rows_).subspan(row + 1)) {
    if (below.cells.size() != width_ || std::ranges::equal(below.cells, cells)) continue;
    rows_below.emplace_back(below.cells);
  }
  for (size_t column = 0; column < std::min(cells.size(), width_); ++column) {
    const std::string& cell = cells[column];
    if (IsNumber(cell) || IsTruthWord(cell)) ++votes.record;
    if (!IsWord(cell) || IsTruthWord(cell)) continue;
    int numbers_over_words = 0;
    bool recurs = false;
    for (const Cells below : rows_below) {
      const std::string& other = below[column];
      numbers_over_words += IsNumber(other) ? 1 : IsWord(other) ? -1 : 0;
      recurs = recurs || other == cell;
    }
    const bool numeric = numbers_over_words > 0;
    if (recurs) {
      ++votes.record;
      continue;
    }
    if (numeric) ++votes.header;
    // Over a column of words, "click" may be a rare class rather than a name.
    if (NameKey(cell) == NameKey(label_name) || (numeric && IsUsualLabelName(cell))) {
      votes.names_label = true;
    }
  }
  return votes;
}

// The width without the empty columns that closing separators make.
size_t TableSample::UsedWidth(size_t first_row) const {
  size_t used = 0;
  for (const Row& row : std::span(rows_).subspan(first_row)) {
    if (row.cells.size() == width_) used = std::max(used, TrimmedSize(row.cells));
  }
  return used;
}

// Titles may be as wide as the table, so a row that names the label outranks those above it.
std::optional<size_t> TableSample::FindLabelBelowTitles(std::string_view label_name) const {
  constexpr size_t kMostWideTitles = 10;
  for (size_t row = 0; row < std::min(rows_.size(), kMostWideTitles); ++row) {
    const Cells cells = rows_[row].cells;
    const Votes votes = Vote(row, label_name);
    if (cells.size() == width_ && votes.names_label && votes.record == 0) return row;
    if (cells.empty() || !IsWord(cells[0]) || IsTruthWord(cells[0])) break;
  }
  return std::nullopt;
}

std::optional<size_t> TableSample::FindHeader(const HeadHints& hints) const {
  if (hints.is_parquet) return 0;
  if (const std::optional<size_t> row = FindLabelBelowTitles(hints.label_name)) return row;
  // A record without its label may be all words too. Only the training data can tell.
  const bool words_suffice = hints.purpose == Purpose::kLabelled || !hints.feature_names.empty();
  for (size_t row = 0; row < std::min(rows_.size(), kMaxTitleRows); ++row) {
    const Cells cells = rows_[row].cells;
    const Votes votes = Vote(row, hints.label_name);
    const size_t used = UsedWidth(row + 1);
    const size_t filled = CountFilled(cells);
    const bool fits = cells.size() >= used && TrimmedSize(cells) <= width_ && filled >= 2;
    if (fits &&
        (votes.names_label || CountsFromZero(cells) || HasNames(cells, hints.feature_names)))
      return row;
    if (fits && 2 * filled > used) {
      // With few rows below, a record's words need not recur.
      const bool all_new_words =
          votes.record == 0 && ((words_suffice && rows_.size() - row > 4) ||
                                std::ranges::any_of(cells, IsUsualLabelName));
      return votes.header > votes.record || all_new_words ? std::optional(row) : std::nullopt;
    }
    if (votes.record >= 2) break;
  }
  return std::nullopt;
}

// Without a header to mark the table's start, only what cannot be a record is passed over.
bool TableSample::IsTitle(size_t row, Purpose purpose) const {
  const Cells cells = rows_[row].cells;
  if (cells.empty() || !IsWord(cells[0])) return false;
  if (cells[0].starts_with('#') && cells.size() != width_) return true;
  const Votes votes = Vote(row, "");
  // A record to score may have nothing but its first cell, if that is like the others'.
  const bool stands_apart =
      votes.header > 0 || rows_[row + 1].position.line > rows_[row].position.line + 1;
  if (purpose == Purpose::kScoring && cells.size() == width_ && !stands_apart) return false;
  return votes.record == 0 && (CountFilled(cells) == 1 || 2 * cells.size() <= width_);
}

bool TableSample::IsCriteo(size_t first_row) const {
  constexpr size_t kWidth = 1 + kCriteoIntegers + kCriteoCategories;
  if (width_ < kWidth || UsedWidth(first_row) > kWidth) return false;
  size_t hashes = 0;
  size_t others = 0;
  for (const Row& row : std::span(rows_).subspan(first_row)) {
    if (row.cells.size() != width_) continue;
    for (const std::string& cell : Cells(row.cells).subspan(1 + kCriteoIntegers)) {
      if (!IsMissing(cell)) ++(IsHexId(cell, KindsIn(cell)) ? hashes : others);
    }
  }
  return hashes > 20 * others;
}

FileHead TableSample::FindHead(const HeadHints& hints) const {
  FileHead head{.format = Format::kTable, .separator = separator_, .is_parquet = hints.is_parquet};
  size_t first = 0;
  if (const std::optional<size_t> header = FindHeader(hints)) {
    first = *header + 1;
    const Cells cells = rows_[*header].cells;
    head.has_header = true;
    if (!hints.is_parquet && std::ranges::any_of(cells, IsWord))
      head.header_line = rows_[*header].text;
    head.names = HeaderNames(cells, std::max(TrimmedSize(cells), UsedWidth(first)));
  } else {
    while (first + 1 < rows_.size() && first < kMaxTitleRows && IsTitle(first, hints.purpose))
      ++first;
    head.is_criteo = IsCriteo(first);
    head.names = head.is_criteo ? CriteoNames() : std::vector<std::string>(width_);
  }
  head.width = static_cast<uint32_t>(head.names.size());
  for (const Row& row : std::span(rows_).subspan(first)) {
    if (row.cells.size() >= head.width) head.records.push_back(row.cells);
  }
  head.title_lines = static_cast<uint32_t>(first) - (head.has_header ? 1 : 0);
  head.first_record = first < rows_.size() ? rows_[first].position : rest_;
  return head;
}

}  // namespace tensorkeep::data
