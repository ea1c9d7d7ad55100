#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "data/infer/notation.h"
#include "data/infer/numbers.h"
#include "data/infer/profile.h"
#include "data/read/cells.h"
#include "data/read/sparse_record.h"

namespace tensorkeep::data {
namespace {

// Bounds the scan's memory and the encoding's size. Any other feature keeps the default Scaling.
constexpr size_t kMaxScaledFeatures = size_t{1} << 15;

class SparseProfile final : public RecordProfile {
 public:
  SparseProfile(Schema schema, const ProfileOptions& options)
      : schema_(std::move(schema)),
        goal_(options.goal),
        labels_(MakeLabelProfile(schema_.label, options)) {}

  absl::Status Add(std::string_view line, const Dialect& dialect, const Place& place) override {
    TK_RETURN_IF_ERROR(record_.Parse(line, schema_.format, dialect.purpose));
    if (dialect.purpose == Purpose::kLabelled) {
      TK_RETURN_IF_ERROR(labels_.Add(record_.label, place));
    } else if (!IsBlank(line.front())) {
      (record_.label.empty() ? first_feature_ : first_label_).Note(FirstWord(line), place);
    }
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

  absl::Status EndFile(Dialect& /*dialect*/) override {
    const Sighting feature = std::exchange(first_feature_, {});
    if (!std::exchange(first_label_, {}).seen() || !feature.seen()) return absl::OkStatus();
    return BadInput(
        "%s stands where other lines have a label; if it is a feature, put a label or ? before it",
        feature.text);
  }

  absl::StatusOr<Schema> Finish(uint64_t records) override {
    if (goal_ != ProfileGoal::kLearn) return std::move(schema_);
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
  // What the lines of a file to score start with.
  Sighting first_label_;
  Sighting first_feature_;
  uint64_t features_ = 0;
  absl::flat_hash_map<int64_t, MagnitudeProfile> magnitudes_;
};

}  // namespace

std::unique_ptr<RecordProfile> MakeSparseProfile(Schema schema, const ProfileOptions& options) {
  return std::make_unique<SparseProfile>(std::move(schema), options);
}

}  // namespace tensorkeep::data
