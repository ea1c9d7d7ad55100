#include "data/infer/categories.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "core/hash.h"
#include "data/values/numbers.h"

namespace tensorkeep::data {
namespace {

constexpr size_t kLargestClosedSet = 100;

// Whether a run of letters and digits is not in lower case, in capitals, or capitalized.
bool HasIrregularCase(std::string_view cell) {
  size_t capitals = 0;
  size_t small_letters = 0;
  for (const char c : cell) {
    if (!absl::ascii_isalnum(c)) capitals = small_letters = 0;
    if (absl::ascii_isupper(c) && ++capitals > 0 && small_letters > 0) return true;
    if (absl::ascii_islower(c) && ++small_letters > 0 && capitals > 1) return true;
  }
  return false;
}

std::set<std::string> CategoriesOf(const absl::flat_hash_set<std::string>& cells,
                                   const Column& column) {
  std::set<std::string> categories;
  std::string scratch;
  for (const std::string& cell : cells) categories.emplace(CategoryIn(column, cell, scratch));
  return categories;
}

}  // namespace

void CategorySample::Insert(std::string_view cell) {
  constexpr size_t kLongest = 256;
  if (cells_.contains(absl::string_view(cell.data(), cell.size()))) return;
  overflowed_ = cells_.size() == capacity_ || cell.size() > kLongest;
  if (!overflowed_) cells_.emplace(cell);
}

Spelling CategorySample::ChooseSpelling(bool has_id_name) const {
  size_t lettered = 0;
  size_t hexadecimal = 0;
  size_t letters = 0;
  absl::flat_hash_set<std::string> irregular;
  for (const std::string& cell : cells_) {
    if (std::ranges::none_of(cell, absl::ascii_isalpha)) continue;
    ++lettered;
    letters += cell.size() == 1 ? 1 : 0;
    hexadecimal += IsHexId(cell, KindsIn(cell)) ? 1 : 0;
    if (HasIrregularCase(cell)) irregular.insert(cell);
  }
  const auto collide = [](const absl::flat_hash_set<std::string>& cells) {
    return CategoriesOf(cells, {.spelling = Spelling::kAnyCase}).size() <
           CategoriesOf(cells, {.spelling = Spelling::kKeepCase}).size();
  };
  // Where all of the categories are known, and none differ only in case, folding loses nothing.
  const bool are_codes =
      3 * irregular.size() >= lettered && !irregular.empty() && (overflowed_ || collide(irregular));
  constexpr size_t kAlphabet = 26;
  return are_codes || letters > kAlphabet ||
                 (has_id_name && hexadecimal < lettered && collide(cells_))
             ? Spelling::kKeepCase
             : Spelling::kAnyCase;
}

bool CategorySample::HasVersions() const {
  std::set<double> fractions;
  return std::ranges::any_of(cells_, [&](const std::string& cell) {
    const std::optional<double> number = ParseNumber(cell);
    return number && IsUsable(*number) && !ParseWholeNumber(cell) &&
           !fractions.insert(*number).second;
  });
}

void CategorySample::FindClosedSet(uint64_t cells, Column& column) const {
  constexpr uint64_t kCellsPerCategory = 4;
  if (overflowed_) return;
  const std::set<std::string> categories = CategoriesOf(cells_, column);
  if (categories.empty() || categories.size() > kLargestClosedSet ||
      cells < kCellsPerCategory * categories.size()) {
    return;
  }
  for (const std::string& category : categories) column.closed_set.push_back(HashText(category));
  std::ranges::sort(column.closed_set);
  column.example = *categories.begin();
}

void Numbering::Insert(double number) {
  if (number < 0 || number >= limit_ || number != std::floor(number)) {
    *this = Numbering(0);
    return;
  }
  const auto index = static_cast<size_t>(number);
  if (index >= seen_.size()) seen_.resize(index + 1);
  distinct_ += seen_[index] ? 0 : 1;
  seen_[index] = true;
}

bool Numbering::is_of_ids() const {
  constexpr size_t kFewestIds = 500;  // More than the days of a year.
  return distinct_ >= kFewestIds && 4 * distinct_ > 3 * seen_.size();
}

void ExtendClosedSet(std::string_view category, Column& column) {
  const uint64_t hash = HashText(category);
  const auto place = std::ranges::lower_bound(column.closed_set, hash);
  if (place == column.closed_set.end() || *place != hash) column.closed_set.insert(place, hash);
  if (column.closed_set.size() > kLargestClosedSet) column.closed_set.clear();
}

void ClosedSetCheck::Add(const Column& column, std::string_view category, std::string_view cell,
                         const Place& place) {
  const auto knows = [&](std::string_view text) {
    return std::ranges::binary_search(column.closed_set, HashText(text));
  };
  const bool is_known = knows(category);
  ++(is_known ? known_ : unknown_);
  if (is_known) return;
  first_unknown_.Note(cell, place);
  if (column.role != ColumnRole::kList) return;
  const std::vector<std::string> parts =
      absl::StrSplit(std::string(category), absl::ByAnyChar("/\\+&:#~"));
  if (std::ranges::all_of(parts, knows)) joined_items_.Note(cell, place);
}

absl::Status ClosedSetCheck::Check(const Column& column, const std::string& name) const {
  if (joined_items_.seen()) {
    return BadInput(
        "%s in column %s may be several items; part them with |, or if it is one, pass "
        "--new-values %s",
        joined_items_.text, name, name);
  }
  constexpr uint64_t kConvincing = 8;  // A few records may be new by chance.
  if (has_passed() || unknown_ < kConvincing || 9 * known_ > unknown_) return absl::OkStatus();
  return BadInput(
      "%s and almost all else in column %s is new to the model, which knows %d values such as %s; "
      "spell them as in training, or if they are new, pass --new-values %s",
      first_unknown_.text, name, column.closed_set.size(), base::Quote(column.example), name);
}

}  // namespace tensorkeep::data
