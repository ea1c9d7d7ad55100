#include "data/infer/profile.h"

#include <absl/strings/ascii.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "core/hash.h"
#include "data/infer/columns.h"
#include "data/infer/numbers.h"
#include "data/read/cells.h"
#include "data/read/sparse_record.h"

namespace tensorkeep::data {
namespace {

uint64_t LooseHash(std::string_view category) {
  if (category.ends_with('.')) category.remove_suffix(1);
  if (std::ranges::all_of(category, absl::ascii_isascii)) {
    return HashText(absl::AsciiStrToLower(std::string(category)));
  }
  utf8proc_uint8_t* folded = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(
      reinterpret_cast<const utf8proc_uint8_t*>(category.data()), std::ssize(category), &folded,
      static_cast<utf8proc_option_t>(UTF8PROC_COMPAT | UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(folded, std::free);
  if (size < 0) return HashText(category);
  return HashText({reinterpret_cast<const char*>(folded), static_cast<size_t>(size)});
}

// Whether `known` spells the canonical `category` in another way. If it lacks the category and has
// fewer than `room` entries, it gets it.
//
// Categories are compared exactly, as ids such as "aB3" and "Ab3" must be. This notices where that
// splits one category in two, as it does all of them in a file that was saved in capitals.
bool IsRespelled(std::string_view category, Spellings& known, size_t room) {
  constexpr size_t kLongest = 256;  // Normalizing takes quadratic time on a run of accents.
  if (category.size() > kLongest) return false;
  const uint64_t loose = LooseHash(category);
  if (const auto found = known.find(loose); found != known.end()) {
    return found->second != HashText(category);
  }
  if (known.size() < room) known.emplace(loose, HashText(category));
  return false;
}

// Spellings are compared in each file's first records only, which keeps the scan quick.
constexpr uint64_t kSpelledRecords = 4096;
constexpr size_t kSpellingsPerColumn = 64;
constexpr size_t kSpellingsInAll = 16384;
constexpr size_t kMostWarnings = 5;

LabelProfile MakeLabelProfile(const LabelCoding& coding, ProfileGoal goal) {
  return goal == ProfileGoal::kLearn ? LabelProfile(coding.objective) : LabelProfile(coding);
}

// The evidence on whether a column holds quantities. Its faults are reported only if it does.
struct ColumnProfile {
  bool SeemsNumeric() const {
    // Hashes such as 05839127 and 4e210458 read as numbers, and may be a column's commonest.
    const bool hashes = hex_words > 0 && hex_words == words && hex_numbers == numbers;
    return !hashes && numbers + formatted > words;
  }

  uint64_t numbers = 0;
  uint64_t hex_numbers = 0;
  uint64_t formatted = 0;
  uint64_t words = 0;
  uint64_t hex_words = 0;
  NumericProfile values;
  DecimalMarks marks;  // In the current file.
  absl::Status first_fault;
  std::string respelling;  // The warning about the first respelled category.
};

class TableProfile final : public RecordProfile {
 public:
  TableProfile(Schema schema, ProfileGoal goal)
      : schema_(std::move(schema)),
        labels_(MakeLabelProfile(schema_.label, goal)),
        profiles_(schema_.columns.size()),
        learns_(goal == ProfileGoal::kLearn) {}

  absl::Status Add(std::string_view record, const Dialect& dialect, const Place& place) override {
    if (first_path_.empty()) first_path_ = place.path;
    TK_RETURN_IF_ERROR(splitter_.Split(record, dialect.separator, dialect.width));
    for (size_t i = 0; i < profiles_.size(); ++i) {
      const std::string_view cell = splitter_.cells()[dialect.positions[i]];
      const ColumnRole role = schema_.columns[i].role;
      if (role == ColumnRole::kLabel && dialect.purpose == Purpose::kLabelled) {
        TK_RETURN_IF_ERROR(labels_.Add(cell, place));
        if (HoldsNumbers(i)) profiles_[i].marks.Add(cell, place);
      } else if (role == ColumnRole::kUndecided && !IsMissing(cell)) {
        Observe(i, cell, place);
      } else if (role == ColumnRole::kNumeric && !IsMissing(cell)) {
        TK_RETURN_IF_ERROR(CheckNumber(i, cell, place));
      }
    }
    if (records_in_file_++ < kSpelledRecords) CompareSpellings(dialect, place);
    ++records_;
    return absl::OkStatus();
  }

  void EndFile(const Dialect& dialect) override {
    records_in_file_ = 0;
    DecimalMarks file;
    for (size_t i = 0; i < profiles_.size(); ++i) {
      if (HoldsNumbers(i)) file.Merge(profiles_[i].marks);
    }
    for (ColumnProfile& profile : profiles_) {
      profile.first_fault.Update(std::exchange(profile.marks, {}).Check(file, dialect.separator));
    }
  }

  absl::StatusOr<Schema> Finish(uint64_t records) override {
    TK_ASSIGN_OR_RETURN(schema_.label, labels_.Finish());
    schema_.field_count = 0;
    double scaled_values = 0;
    for (size_t i = 0; i < profiles_.size(); ++i) {
      if (HoldsNumbers(i)) TK_RETURN_IF_ERROR(profiles_[i].first_fault);
      Column& column = schema_.columns[i];
      if (column.role == ColumnRole::kUndecided) Decide(profiles_[i], column);
      if (column.role != ColumnRole::kCategorical) {
        column.spellings.clear();
      } else if (!profiles_[i].respelling.empty() && warnings_.size() < kMostWarnings) {
        warnings_.push_back(profiles_[i].respelling);
      }
      if (column.is_feature()) ++schema_.field_count;
      if (column.numeric.scaling) scaled_values += static_cast<double>(profiles_[i].numbers);
    }
    if (schema_.field_count == 0) {
      return BadInput("%s: no feature is left: every column but the label is empty or ignored",
                      first_path_);
    }
    schema_.mean_features_per_record =
        schema_.field_count + scaled_values / static_cast<double>(records);
    return std::move(schema_);
  }

  std::vector<std::string> warnings() const override { return warnings_; }

 private:
  bool HoldsNumbers(size_t column) const {
    const ColumnRole role = schema_.columns[column].role;
    if (role == ColumnRole::kLabel) return schema_.label.objective == Objective::kRegression;
    return role == ColumnRole::kNumeric ||
           (role == ColumnRole::kUndecided && profiles_[column].SeemsNumeric());
  }

  void Observe(size_t column, std::string_view cell, const Place& place) {
    ColumnProfile& profile = profiles_[column];
    const std::optional<double> value = ParseCellNumber(cell);
    const uint64_t hex = IsHexId(cell) ? 1 : 0;
    if (value) {
      ++profile.numbers;
      profile.hex_numbers += hex;
    } else if (IsFormattedNumber(cell)) {
      ++profile.formatted;
    } else {
      ++profile.words;
      profile.hex_words += hex;
    }
    if (value && IsUsable(*value)) {
      profile.values.Add(*value);
      profile.marks.Add(cell, place);
    } else if (profile.first_fault.ok()) {
      const std::string name = ColumnName(schema_.columns, column);
      profile.first_fault = BadInput(
          "%s: %s, and column %s is mostly numeric; correct the cell or leave it empty, or pass "
          "--categorical %s or --ignore %s",
          place.ToString(), UsableCellNumber(cell).status().message(), name, name, name);
    }
  }

  absl::Status CheckNumber(size_t column, std::string_view cell, const Place& place) {
    if (const absl::StatusOr<double> value = UsableCellNumber(cell); !value.ok()) {
      return BadInput("%s, and column %s was numeric in training; correct it or leave it empty",
                      value.status().message(), ColumnName(schema_.columns, column));
    }
    profiles_[column].marks.Add(cell, place);
    return absl::OkStatus();
  }

  void CompareSpellings(const Dialect& dialect, const Place& place) {
    // Only the first records of all are learnt, so that splitting the files changes nothing.
    const size_t room = learns_ && records_ < kSpelledRecords
                            ? std::min(kSpellingsPerColumn, kSpellingsInAll / profiles_.size())
                            : 0;
    std::string scratch;
    for (size_t i = 0; i < profiles_.size(); ++i) {
      Column& column = schema_.columns[i];
      if (column.role != ColumnRole::kCategorical && column.role != ColumnRole::kUndecided)
        continue;
      const std::string_view cell = splitter_.cells()[dialect.positions[i]];
      if (IsMissing(cell)) continue;
      const std::string_view category = CanonicalCategory(cell, scratch);
      if (!IsRespelled(category, column.spellings, room) || !profiles_[i].respelling.empty())
        continue;
      profiles_[i].respelling = absl::StrFormat(
          "%s: %s in column %s differs from a category of the training data only in letter case, "
          "Unicode form or a full stop, and counts as another; if they are one, spell them alike",
          place.ToString(), base::Quote(category), ColumnName(schema_.columns, i));
    }
  }

  static void Decide(const ColumnProfile& profile, Column& column) {
    if (profile.SeemsNumeric()) {
      column.role = ColumnRole::kNumeric;
      column.numeric = profile.values.Finish();
    } else {
      column.role = profile.words > 0 ? ColumnRole::kCategorical : ColumnRole::kEmpty;
    }
  }

  Schema schema_;
  LabelProfile labels_;
  std::vector<ColumnProfile> profiles_;
  bool learns_;
  CellSplitter splitter_;
  std::string first_path_;
  uint64_t records_ = 0;
  uint64_t records_in_file_ = 0;
  std::vector<std::string> warnings_;
};

// Bounds the scan's memory and the encoding's size. Any other feature keeps the default Scaling.
constexpr size_t kMaxScaledFeatures = size_t{1} << 15;

class SparseProfile final : public RecordProfile {
 public:
  SparseProfile(Schema schema, ProfileGoal goal)
      : schema_(std::move(schema)), goal_(goal), labels_(MakeLabelProfile(schema_.label, goal)) {}

  absl::Status Add(std::string_view line, const Dialect& dialect, const Place& place) override {
    TK_RETURN_IF_ERROR(record_.Parse(line, schema_.format, dialect.purpose));
    if (dialect.purpose == Purpose::kLabelled)
      TK_RETURN_IF_ERROR(labels_.Add(record_.label, place));
    for (const SparseRecord::Feature& feature : record_.features) {
      if (goal_ == ProfileGoal::kLearn) {
        Learn(feature);
      } else if (feature.field >= schema_.field_count) {
        return BadInput("field %d is new: the training data's last field is %d", feature.field,
                        schema_.field_count - 1);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Schema> Finish(uint64_t records) override {
    TK_ASSIGN_OR_RETURN(schema_.label, labels_.Finish());
    schema_.mean_features_per_record =
        static_cast<double>(features_) / static_cast<double>(records);
    for (const auto& [index, magnitudes] : magnitudes_) {
      if (const auto scaling = magnitudes.Finish(records)) schema_.scalings[index] = *scaling;
    }
    return std::move(schema_);
  }

 private:
  void Learn(const SparseRecord::Feature& feature) {
    ++features_;
    schema_.field_count = std::max(schema_.field_count, feature.field + 1);
    // One-hot features, of which there may be billions, must leave room for the quantities.
    const size_t room = feature.value == 1 ? kMaxScaledFeatures / 4 : kMaxScaledFeatures;
    if (const auto found = magnitudes_.find(feature.index); found != magnitudes_.end()) {
      found->second.Add(feature.value);
    } else if (magnitudes_.size() < room) {
      magnitudes_[feature.index].Add(feature.value);
    }
  }

  Schema schema_;
  ProfileGoal goal_;
  LabelProfile labels_;
  SparseRecord record_;
  uint64_t features_ = 0;
  absl::flat_hash_map<int64_t, MagnitudeProfile> magnitudes_;
};

}  // namespace

std::unique_ptr<RecordProfile> MakeProfile(Schema schema, ProfileGoal goal) {
  if (schema.format == Format::kTable)
    return std::make_unique<TableProfile>(std::move(schema), goal);
  return std::make_unique<SparseProfile>(std::move(schema), goal);
}

}  // namespace tensorkeep::data
