#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/model_config.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

struct Schema;

// All that was learnt from the training files about turning a record into a label and features.
// A model's weights mean something only together with it. Immutable and cheap to copy.
class Encoding {
 public:
  Encoding();  // Of LIBSVM records with 0/1 labels and nothing to scale.
  explicit Encoding(Schema schema);

  // Versioned JSON, which reads back exactly.
  std::string Serialize() const;
  static absl::StatusOr<Encoding> Parse(std::string_view text);

  Objective objective() const;

  // One per feature column or libFFM field; 1 for LIBSVM. A record may have any number of
  // features in a field: a numeric column gives two, its bucket and its scaled value.
  uint32_t field_count() const;
  double mean_features_per_record() const;
  // Those that have had no value yet. Only they change when an encoding is extended.
  int64_t awaited_columns() const;

  // A file's label is label_mean() + label_scale() * the minibatch's. 0 and 1 when binary.
  double label_mean() const;
  double label_scale() const;

  // A few lines for the user, each "topic: text".
  std::vector<std::string> Describe() const;

  const Schema& schema() const { return *schema_; }  // For use within data/.

 private:
  std::shared_ptr<const Schema> schema_;
};

}  // namespace tensorkeep::data
