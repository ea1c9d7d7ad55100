#include <algorithm>
#include <utility>

#include "data/encode/numeric.h"
#include "data/infer/survey.h"
#include "data/read/sparse_record.h"

namespace tensorkeep::data {
namespace {

// Bounds the scan's memory and the encoding's size. Any other feature keeps the default Scaling.
constexpr size_t kMaxScaledFeatures = size_t{1} << 15;

class SparseSurvey final : public RecordSurvey {
 public:
  SparseSurvey(EncodingSpec spec, SurveyGoal goal)
      : spec_(std::move(spec)), goal_(goal), labels_(MakeLabelSurvey(spec_.label, goal)) {}

  absl::Status Add(std::string_view line, const Dialect& dialect, const Place& place) override {
    TK_RETURN_IF_ERROR(record_.Parse(line, spec_.format, dialect.purpose));
    if (dialect.purpose == Purpose::kLabelled)
      TK_RETURN_IF_ERROR(labels_.Add(record_.label, place));
    for (const SparseRecord::Feature& feature : record_.features) {
      if (goal_ == SurveyGoal::kLearn) {
        Learn(feature);
      } else if (feature.field >= spec_.field_count) {
        return BadInput("field %d is new: the training data's last field is %d", feature.field,
                        spec_.field_count - 1);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<EncodingSpec> Finish(uint64_t records) override {
    TK_ASSIGN_OR_RETURN(spec_.label, labels_.Finish());
    spec_.mean_features_per_record = static_cast<double>(features_) / static_cast<double>(records);
    for (const auto& [index, magnitudes] : magnitudes_) {
      if (const auto scaling = magnitudes.Finish(records)) spec_.scalings[index] = *scaling;
    }
    return std::move(spec_);
  }

 private:
  void Learn(const SparseRecord::Feature& feature) {
    ++features_;
    spec_.field_count = std::max(spec_.field_count, feature.field + 1);
    // One-hot features, of which there may be billions, must leave room for the quantities.
    const size_t room = feature.value == 1 ? kMaxScaledFeatures / 4 : kMaxScaledFeatures;
    if (const auto found = magnitudes_.find(feature.index); found != magnitudes_.end()) {
      found->second.Add(feature.value);
    } else if (magnitudes_.size() < room) {
      magnitudes_[feature.index].Add(feature.value);
    }
  }

  EncodingSpec spec_;
  SurveyGoal goal_;
  LabelSurvey labels_;
  SparseRecord record_;
  uint64_t features_ = 0;
  absl::flat_hash_map<int64_t, MagnitudeSurvey> magnitudes_;
};

}  // namespace

std::unique_ptr<RecordSurvey> MakeSparseSurvey(EncodingSpec spec, SurveyGoal goal) {
  return std::make_unique<SparseSurvey>(std::move(spec), goal);
}

}  // namespace tensorkeep::data
