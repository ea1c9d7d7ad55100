#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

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
  virtual void EndFile(const Dialect& /*dialect*/) {}

  // Call once, after `records` > 0 records.
  virtual absl::StatusOr<Schema> Finish(uint64_t records) = 0;

  // What may not mean what the user thinks, a line each. Call after Finish().
  virtual std::vector<std::string> warnings() const { return {}; }
};

// Whether a profile completes its schema, or only checks that the records fit it.
enum class ProfileGoal : uint8_t { kLearn, kCheck };

std::unique_ptr<RecordProfile> MakeProfile(Schema schema, ProfileGoal goal);

}  // namespace tensorkeep::data
