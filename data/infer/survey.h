#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/encode/encoding_spec.h"
#include "data/infer/labels.h"
#include "data/read/bad_input.h"
#include "data/read/format.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Sees every record once. It refuses whatever a RecordEncoder would refuse or misread, and learns
// what the spec that it started from leaves open.
class RecordSurvey {
 public:
  virtual ~RecordSurvey() = default;

  virtual absl::Status Add(std::string_view record, const Dialect& dialect, const Place& place) = 0;
  virtual void EndFile(const Dialect& /*dialect*/) {}

  // Call once, after `records` > 0 records.
  virtual absl::StatusOr<EncodingSpec> Finish(uint64_t records) = 0;

  // What may not mean what the user thinks, a line each. Call after Finish().
  virtual std::vector<std::string> warnings() const { return {}; }
};

enum class SurveyGoal : uint8_t { kLearn, kCheck };

std::unique_ptr<RecordSurvey> MakeTableSurvey(EncodingSpec spec, SurveyGoal goal);
std::unique_ptr<RecordSurvey> MakeSparseSurvey(EncodingSpec spec, SurveyGoal goal);

inline LabelSurvey MakeLabelSurvey(const LabelCoding& coding, SurveyGoal goal) {
  return goal == SurveyGoal::kLearn ? LabelSurvey(coding.objective) : LabelSurvey(coding);
}

}  // namespace tensorkeep::data
