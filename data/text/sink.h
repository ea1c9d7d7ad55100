#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tensorkeep/status.h"

namespace tensorkeep::data {

inline constexpr size_t kPackedPieceBytes = size_t{64} << 10;
inline constexpr size_t kTextPieceBytes = size_t{256} << 10;

// Takes the next piece of a file's text, and how many of the file's bytes have been read. The first
// piece has kTextPieceBytes, or all of the text.
using TextSink = absl::FunctionRef<absl::Status(std::string_view text, uint64_t bytes_read)>;

}  // namespace tensorkeep::data
