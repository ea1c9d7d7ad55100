#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <string>
#include <string_view>

#include "tensorkeep/status.h"

namespace tensorkeep::data {

// The charset that a file's byte-order mark names, or else `given`. Empty for UTF-8.
std::string CharsetOf(std::string_view start, const std::string& given);

// An error that names --encoding, unless the text is UTF-8.
absl::Status CheckUtf8(std::string_view text);

// Turns bytes into UTF-8, through ICU. Bytes that the charset lacks are INVALID_ARGUMENT.
class Decoder {
 public:
  using Output = absl::FunctionRef<absl::Status(std::string_view text)>;

  static absl::StatusOr<std::unique_ptr<Decoder>> Open(const std::string& charset);
  ~Decoder();

  // The bytes may end within a character, unless they are the `last`.
  absl::Status Add(std::string_view bytes, bool last, Output output);

 private:
  struct State;
  explicit Decoder(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tensorkeep::data
