#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "data/data_options.h"
#include "data/infer/schema.h"
#include "data/read/format.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Sees every record once. It refuses whatever a RecordEncoder would refuse or misread, and learns
// what the schema that it started from leaves open.
class RecordProfile {
 public:
  virtual ~RecordProfile() = default;

  virtual absl::Status Add(std::string_view record, const Dialect& dialect, const Place& place) = 0;
  // Completes the dialect with what the file's records have shown.
  virtual absl::Status EndFile(Dialect& dialect) = 0;

  // Call once, after `records` > 0 records.
  virtual absl::StatusOr<Schema> Finish(uint64_t records) = 0;
  virtual double mean_weight() const { return 1; }
};

enum class ProfileGoal : uint8_t {
  kLearn,   // Completes a new schema.
  kExtend,  // For more training: learns the columns that were empty, and new categories.
  kCheck,   // For scores: only checks that the records fit the schema.
};

struct ProfileOptions {
  ProfileGoal goal = ProfileGoal::kCheck;
  std::string positive;  // As in DataOptions.
  ReadOptions read;
};

inline LabelProfile MakeLabelProfile(const LabelCoding& coding, const ProfileOptions& options) {
  if (options.goal != ProfileGoal::kLearn) return LabelProfile(coding);
  return {coding.objective, options.positive};
}

absl::StatusOr<std::unique_ptr<RecordProfile>> MakeTableProfile(Schema schema,
                                                                const ProfileOptions& options);
std::unique_ptr<RecordProfile> MakeSparseProfile(Schema schema, const ProfileOptions& options);

}  // namespace tensorkeep::data
