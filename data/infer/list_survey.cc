#include "data/infer/list_survey.h"

#include <algorithm>

#include "data/values/lists.h"
#include "data/values/numbers.h"

namespace tensorkeep::data {

void ListSurvey::AddPhrase(std::string_view cell) {
  if (!LooksLikeList(cell)) return;
  size_t fractions = 0;
  ForEachItem(cell, !HasItemSeparator(cell), [&](std::string_view item) {
    fractions += ParseNumber(item) && !ParseWholeNumber(item) ? 1 : 0;
  });
  // Two are a place's coordinates, say.
  lists_ += fractions != 2 ? 1 : 0;
  vectors_ += fractions > 2 ? 1 : 0;
}

void ListSurvey::AddSeparators(std::string_view cell) {
  const bool separated = HasItemSeparator(cell) || cell.starts_with("['");
  ++(separated ? separated_ : spaced_);
  if (has_phrases_ || !separated) return;
  ForEachItem(cell, /*at_spaces=*/false, [&](std::string_view item) {
    has_phrases_ |= item.find(' ') != std::string_view::npos;
  });
}

void ListSurvey::SampleWords(std::string_view cell) {
  ForEachItem(cell, /*at_spaces=*/true, [this](std::string_view word) {
    words_.Add(word);
    ++word_count_;
  });
}

bool ListSurvey::is_list(uint64_t cells, bool is_numeric) const {
  if (hint_ == NameHint::kMaybeList && separated_ + spaced_ > 0) return true;
  // Among numbers, a few such cells are more likely mistakes.
  const uint64_t one_in = is_numeric ? 10 : 50;
  return lists_ > 0 && one_in * lists_ >= std::min(cells, kFirstCells);
}

absl::Status ListSurvey::Finish(const std::string& name, Column& column) const {
  if (2 * vectors_ > lists_) {
    return BadInput(
        "column %s holds lists of quantities; give each a column of its own, or pass --ignore %s",
        name, name);
  }
  column.spelling = words_.ChooseSpelling(/*has_id_name=*/false);
  words_.FindClosedSet(word_count_, column);
  column.splits_at_spaces = hint_ == NameHint::kList || !has_phrases_ || 10 * separated_ < spaced_;
  return absl::OkStatus();
}

}  // namespace tensorkeep::data
