#include "data/infer/labels.h"

#include <algorithm>
#include <initializer_list>
#include <tuple>

#include "base/text.h"
#include "data/values/numbers.h"
#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string ClassName(std::string_view cell) {
  if (const std::optional<double> value = ParseCellNumber(cell))
    return base::Shortest(*value + 0.0);
  if (cell.ends_with('.')) cell.remove_suffix(1);
  return Folded(cell);
}

// The names whose class is beyond doubt, so that any of them may stand for another.
std::optional<bool> Truth(std::string_view name) { return name == "-1" ? false : ParseFlag(name); }

bool AreOneClass(std::string_view name, std::string_view other) {
  // Beside 0, the label -1 may mean that it is not known.
  const auto is_word = [](std::string_view text) { return ParseFlagWord(text).has_value(); };
  if (name == other) return true;
  return ((name.size() > 1 && is_word(name)) || (other.size() > 1 && is_word(other))) &&
         Truth(name) == Truth(other);
}

// How much a word sounds like the event that a model would predict.
int Positivity(std::string_view name) {
  if (const std::optional<bool> truth = Truth(name)) return *truth ? 2 : -2;
  if (name.starts_with('>') || IsOneOf(name, {"+", "pos", "positive"})) return 2;
  if (name.starts_with('<') || IsOneOf(name, {"-", "neg", "negative"})) return -2;
  if (IsOneOf(name, {"click", "clicked", "buy", "bought", "purchase", "converted", "churn",
                     "churned", "fraud", "spam", "good", "high", "success", "win", "pass"})) {
    return 1;
  }
  return name.starts_with("no") || name.starts_with("un") ? -1 : 0;
}

// Depends only on the two names, so not on the order of the records.
bool IsPositive(const std::string& name, const std::string& other) {
  const std::optional<double> value = ParseNumber(name);
  const std::optional<double> other_value = ParseNumber(other);
  if (value && other_value) return *value > *other_value;
  return std::tuple(Positivity(name), name) > std::tuple(Positivity(other), other);
}

absl::StatusOr<double> RegressionTarget(std::string_view cell) {
  absl::StatusOr<double> value = UsableCellNumber(cell);
  if (value.ok()) return value;
  return BadInput("the label %s; regression needs one in every record", value.status().message());
}

}  // namespace

absl::StatusOr<float> LabelCoding::Encode(std::string_view cell) const {
  if (objective == Objective::kRegression) {
    constexpr double kFarthest = 1e15;  // Its square is still a float.
    TK_ASSIGN_OR_RETURN(const double value, RegressionTarget(cell));
    return static_cast<float>(std::clamp((value - mean) / scale, -kFarthest, kFarthest));
  }
  if (cell == negative) return 0.0F;
  if (cell == positive) return 1.0F;
  const std::string name = ClassName(cell);
  if (name == Folded(negative)) return 0.0F;
  if (name == Folded(positive)) return 1.0F;
  const std::optional<bool> truth = Truth(name);
  if (truth && Truth(positive) == true && Truth(negative) == false) return *truth ? 1.0F : 0.0F;
  return BadInput("the label %s is neither %s nor %s, as in the training data", base::Quote(cell),
                  base::Quote(negative), base::Quote(positive));
}

absl::Status LabelProfile::Add(std::string_view cell, const Place& place) {
  // "-" and "none" are also names of classes: + or -, some or none.
  if (IsMissing(cell) && !IsOneOf(Folded(cell), {"-", "none"})) {
    return BadInput("the label is missing (%s); fill it in or remove the row", base::Quote(cell));
  }
  if (known_) TK_RETURN_IF_ERROR(known_->Encode(cell).status());
  if (objective_ == Objective::kBinary) return AddClass(cell, place);
  TK_ASSIGN_OR_RETURN(const double value, RegressionTarget(cell));
  moments_.Add(value);
  return absl::OkStatus();
}

absl::Status LabelProfile::AddClass(std::string_view cell, const Place& place) {
  const std::optional<double> value = ParseCellNumber(cell);
  if (value && !IsUsable(*value)) return BadInput("the label %s is not finite", base::Quote(cell));
  const std::string name = ClassName(cell);
  const auto is_same = [&](const Class& known) { return AreOneClass(known.name, name); };
  const auto found = std::ranges::find_if(classes_, is_same);
  last_class_ = found - classes_.begin();
  if (found != classes_.end()) {
    ++found->count;
  } else if (classes_.size() < 2) {
    classes_.push_back({.name = name, .first_place = place.ToString(), .count = 1});
  } else {
    return BadInput("%s is a third label, after %s (%s) and %s (%s); %s", base::Quote(cell),
                    base::Quote(classes_[0].name), classes_[0].first_place,
                    base::Quote(classes_[1].name), classes_[1].first_place,
                    value ? "to predict a quantity, pass --objective regression"
                          : "correct it, or pass --label with a column that has two values");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> LabelProfile::FirstIsPositive() const {
  const Class& first = classes_.front();
  const std::string given = ClassName(positive_);
  if (classes_.size() == 1) {
    const std::optional<bool> truth = Truth(first.name);
    if (truth && (given.empty() || Truth(given) == true)) return *truth;
    return BadInput("%s: this and every other label is %s; training needs two classes",
                    first.first_place, base::Quote(first.name));
  }
  const Class& second = classes_.back();
  if (given.empty()) return IsPositive(first.name, second.name);
  if (AreOneClass(given, first.name)) return true;
  if (AreOneClass(given, second.name)) return false;
  return BadInput("--positive %s is not a label; the labels are %s and %s", base::Quote(positive_),
                  base::Quote(first.name), base::Quote(second.name));
}

absl::StatusOr<LabelCoding> LabelProfile::Finish() const {
  if (known_) return *known_;
  LabelCoding coding{.objective = objective_};
  if (objective_ == Objective::kRegression) {
    coding.mean = moments_.mean();
    if (moments_.deviation() > 0) coding.scale = moments_.deviation();
    return coding;
  }
  TK_ASSIGN_OR_RETURN(const bool first_is_positive, FirstIsPositive());
  if (classes_.size() == 1) {
    (first_is_positive ? coding.positive : coding.negative) = classes_[0].name;
    coding.positive_share = first_is_positive ? 1 : 0;
    return coding;
  }
  const Class& positive = classes_[first_is_positive ? 0 : 1];
  const Class& negative = classes_[first_is_positive ? 1 : 0];
  coding.positive = positive.name;
  coding.negative = negative.name;
  coding.positive_share =
      static_cast<double>(positive.count) / static_cast<double>(positive.count + negative.count);
  return coding;
}

}  // namespace tensorkeep::data
