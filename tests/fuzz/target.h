#pragma once

#include <cstdint>
#include <initializer_list>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "tensorkeep/status.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

// The fuzz targets, which libFuzzer and the ordinary tests both run.
namespace tensorkeep::fuzz {

// A fuzzer's bytes: a few choices of one byte each, and then parts with a marker between them.
// Unlike a length, a marker survives insertions.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  // What reads back as these.
  static std::string Of(std::initializer_list<uint8_t> choices,
                        const std::vector<std::string>& parts);

  uint8_t Choice();  // 0 once the bytes have run out.
  bool Flag() { return Choice() % 2 == 1; }
  std::vector<std::string_view> Parts() const;  // At least one.
  std::string_view Rest() const { return rest_; }

 private:
  std::string_view rest_;
};

// `bytes` in separate allocations. `cuts` chooses where they end.
base::Bytes InPieces(std::string_view bytes, uint8_t cuts);

struct Parser {
  const char* name;
  // Returns whether the input was accepted. Throws std::logic_error if a property does not hold.
  bool (*run)(Input);
  // Inputs that are accepted, from the project's own writers where it has any.
  std::vector<std::string> (*seeds)();
};

struct Target {
  // The first byte chooses the parser.
  bool Run(std::string_view bytes) const;
  std::vector<std::string> Seeds(size_t parser) const;

  const char* name;
  std::vector<Parser> parsers;
};

Target WireTarget();
Target LogTarget();
Target ManifestTarget();
Target ReadersTarget();
Target RequestsTarget();

// Throws std::invalid_argument if there is none.
Target TargetNamed(std::string_view name);

using Where = std::source_location;

void Require(bool holds, std::string_view property, Where where = Where::current());

// That `status` is an error with one of these codes, and says why.
void RequireRefusal(const absl::Status& status, std::initializer_list<absl::StatusCode> codes,
                    Where where = Where::current());

void Must(const absl::Status& status, Where where = Where::current());

template <class T>
T Must(absl::StatusOr<T> result, Where where = Where::current()) {
  Must(result.status(), where);
  return *std::move(result);
}

// An absent field equals its default, NaN equals NaN, and unknown fields do not count.
bool Equivalent(const google::protobuf::Message& a, const google::protobuf::Message& b);

}  // namespace tensorkeep::fuzz
