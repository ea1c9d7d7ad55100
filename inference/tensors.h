#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/encode/text_column.h"
#include "tensorkeep/status.h"

// What both forms of the Open Inference Protocol say of their tensors. No argument is trusted.
namespace tensorkeep::inference {

inline constexpr const char* kModelName = "model";
inline constexpr const char* kOutputName = "score";

inline constexpr size_t kMaxRequestBytes = size_t{8} << 20;
inline constexpr int64_t kMaxRecords = 1 << 16;

struct InferRequest {
  std::string id;
  std::vector<data::TextColumn> columns;
  bool wants_raw_output = false;
};

absl::Status CheckInputCount(size_t inputs);
absl::Status CheckOutputName(std::string_view name);

// Says which input an error is about.
absl::Status InInput(const absl::Status& status, std::string_view name);

// An input's number of values, if its shape is that of a column and its datatype is known.
absl::StatusOr<size_t> CountOfValues(std::span<const int64_t> shape, std::string_view datatype);
absl::Status CheckValueCount(size_t found, size_t declared);

// Adds `count` values in their binary form, which must be all of `bytes`.
absl::Status AddRawValues(std::string_view datatype, size_t count, std::string_view bytes,
                          data::TextColumn& column);

}  // namespace tensorkeep::inference
