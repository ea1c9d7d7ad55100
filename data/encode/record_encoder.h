#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/encode/encoding.h"
#include "data/encode/minibatch.h"
#include "data/infer/numbers.h"
#include "data/read/cells.h"
#include "data/read/format.h"
#include "data/read/sparse_record.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Applies an Encoding. The ids that it gives are the keys of trained rows, so they are part of the
// stored format. Golden tests pin them.
class RecordEncoder {
 public:
  explicit RecordEncoder(Encoding encoding);

  // After an error, `batch` is unusable.
  absl::Status Append(std::string_view record, const Dialect& dialect, Minibatch& batch);

 private:
  // A table's feature column, with the ids that do not depend on its text.
  struct Field {
    size_t column = 0;
    const NumericCoding* numeric = nullptr;  // In `encoding_`. Null for categories.
    uint64_t category_seed = 0;
    uint64_t missing_id = 0;
    uint64_t scaled_value_id = 0;
    std::vector<uint64_t> bucket_ids;
  };

  // AppendRow and AppendSparse append the features, and return the label's text.
  absl::StatusOr<std::string_view> AppendRow(std::string_view record, const Dialect& dialect,
                                             Minibatch& batch);
  absl::StatusOr<std::string_view> AppendSparse(std::string_view record, Purpose purpose,
                                                Minibatch& batch);

  Encoding encoding_;
  std::vector<Field> fields_;
  std::optional<size_t> label_column_;
  CellSplitter splitter_;
  SparseRecord sparse_;
  std::string scratch_;
};

}  // namespace tensorkeep::data
