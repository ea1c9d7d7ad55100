#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/encode/encoding.h"
#include "data/encode/minibatch.h"
#include "data/infer/schema.h"
#include "data/read/cells.h"
#include "data/read/format.h"
#include "data/read/sparse_record.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Applies an Encoding. The ids that it gives are the keys of trained rows, so they are part of the
// stored format. Golden tests pin them.
class RecordEncoder {
 public:
  RecordEncoder(Encoding encoding, double mean_weight);

  // After an error, `batch` is unusable.
  absl::Status Append(std::string_view record, const Dialect& dialect, Minibatch& batch);
  // The same for a table's record that has been split into its cells.
  absl::Status Append(std::span<const std::string_view> cells, const Dialect& dialect,
                      Minibatch& batch);

 private:
  // A table's feature column, with the ids that do not depend on its text.
  struct Field {
    uint32_t number = 0;
    size_t index = 0;                // Among the columns.
    const Column* column = nullptr;  // In `encoding_`.
    uint64_t category_seed = 0;
    uint64_t missing_id = 0;
    uint64_t scaled_value_id = 0;
    std::vector<uint64_t> bucket_ids;
  };

  class Writer;

  static absl::Status AppendNumber(const Field& field, std::string_view cell, Writer& out);
  static absl::Status AppendTime(const Field& field, std::string_view cell, DateOrder order,
                                 Writer& out);
  void AppendList(const Field& field, std::string_view cell, Writer& out);

  // AppendRow and AppendSparse append the features, and return the label's text.
  absl::StatusOr<std::string_view> AppendRow(std::span<const std::string_view> cells,
                                             const Dialect& dialect, Minibatch& batch);
  absl::StatusOr<std::string_view> AppendSparse(std::string_view record, Purpose purpose,
                                                Minibatch& batch);
  absl::Status EndRecord(std::string_view label, Purpose purpose, Minibatch& batch) const;

  Encoding encoding_;
  double mean_weight_;
  std::vector<Field> fields_;
  size_t label_column_ = 0;
  std::optional<size_t> weight_column_;
  CellSplitter splitter_;
  SparseRecord sparse_;
  std::string scratch_;
  std::vector<uint64_t> item_ids_;
};

}  // namespace tensorkeep::data
