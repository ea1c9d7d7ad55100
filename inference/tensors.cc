#include "inference/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"
#include "core/precision.h"
#include "data/read/format.h"

namespace tensorkeep::inference {
namespace {

using data::BadInput;

template <class Number>
void AddRaw(const char* bytes, data::TextColumn& column) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  column.AddNumber(number);
}

template <Precision kPrecision>
void AddHalf(const char* bytes, data::TextColumn& column) {
  float number = 0;
  Widen(kPrecision, reinterpret_cast<const std::byte*>(bytes), {&number, 1});
  column.AddNumber(number);
}

void AddBool(const char* byte, data::TextColumn& column) {
  column.Add(*byte != 0 ? "true" : "false");
}

struct Datatype {
  std::string_view name;
  size_t bytes;  // Of a value. 0 for text.
  void (*add)(const char*, data::TextColumn&);
};

constexpr std::array<Datatype, 14> kDatatypes = {{{"BYTES", 0, nullptr},
                                                  {"FP32", 4, AddRaw<float>},
                                                  {"INT64", 8, AddRaw<int64_t>},
                                                  {"FP64", 8, AddRaw<double>},
                                                  {"INT32", 4, AddRaw<int32_t>},
                                                  {"INT16", 2, AddRaw<int16_t>},
                                                  {"INT8", 1, AddRaw<int8_t>},
                                                  {"UINT64", 8, AddRaw<uint64_t>},
                                                  {"UINT32", 4, AddRaw<uint32_t>},
                                                  {"UINT16", 2, AddRaw<uint16_t>},
                                                  {"UINT8", 1, AddRaw<uint8_t>},
                                                  {"FP16", 2, AddHalf<Precision::kFloat16>},
                                                  {"BF16", 2, AddHalf<Precision::kBfloat16>},
                                                  {"BOOL", 1, AddBool}}};

absl::StatusOr<Datatype> FindDatatype(std::string_view name) {
  const auto* const found = std::ranges::find(kDatatypes, name, &Datatype::name);
  if (found != kDatatypes.end()) return *found;
  return BadInput("%s is no datatype; use one such as BYTES for text, INT64 or FP64",
                  base::Quote(name));
}

absl::Status AddRawTexts(size_t count, std::string_view bytes, data::TextColumn& column) {
  uint32_t size = 0;
  while (bytes.size() >= sizeof size && column.size() < count) {
    std::memcpy(&size, bytes.data(), sizeof size);
    if (size > bytes.size() - sizeof size) break;
    column.Add(bytes.substr(sizeof size, size));
    bytes.remove_prefix(sizeof size + size);
  }
  if (bytes.empty()) return CheckValueCount(column.size(), count);
  return BadInput("its bytes are not %d texts, each after its 32-bit size", count);
}

}  // namespace

absl::Status CheckInputCount(size_t inputs) {
  if (inputs >= 1 && inputs <= data::kMaxColumns) return absl::OkStatus();
  return BadInput("a request has 1 to %d inputs: one for each column", data::kMaxColumns);
}

absl::Status CheckOutputName(std::string_view name) {
  if (name == kOutputName) return absl::OkStatus();
  return BadInput("there is no output %s; the only one is '%s'", base::Quote(name), kOutputName);
}

absl::Status InInput(const absl::Status& status, std::string_view name) {
  return status.ok() ? status : WithContext(status, "input " + base::Quote(name));
}

absl::StatusOr<size_t> CountOfValues(std::span<const int64_t> shape, std::string_view datatype) {
  TK_RETURN_IF_ERROR(FindDatatype(datatype).status());
  if (shape.empty() || shape[0] < 0 || shape.size() > 2 || (shape.size() == 2 && shape[1] != 1)) {
    return BadInput(
        "its shape must be [N] or [N, 1], for N records; write a list as text, like a|b");
  }
  if (shape[0] <= kMaxRecords) return shape[0];
  return BadInput("a request may have %d records, and this has %d", kMaxRecords, shape[0]);
}

absl::Status CheckValueCount(size_t found, size_t declared) {
  if (found == declared) return absl::OkStatus();
  return BadInput("its shape has %d values, and its data has %d", declared, found);
}

absl::Status AddRawValues(std::string_view datatype, size_t count, std::string_view bytes,
                          data::TextColumn& column) {
  TK_ASSIGN_OR_RETURN(const Datatype type, FindDatatype(datatype));
  if (type.bytes == 0) return AddRawTexts(count, bytes, column);
  if (bytes.size() != count * type.bytes) {
    return BadInput("its shape takes %d bytes, and it has %d", count * type.bytes, bytes.size());
  }
  for (size_t at = 0; at < bytes.size(); at += type.bytes) type.add(&bytes[at], column);
  return absl::OkStatus();
}

}  // namespace tensorkeep::inference
