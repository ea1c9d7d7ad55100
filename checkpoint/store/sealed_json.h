#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorkeep/status.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

// A message as a JSON file that shows any damage. Its first two fields are `format_version` and
// `checksum`, which covers every byte after it.
namespace tensorkeep::checkpoint {

// Sets `format_version` and `checksum` in `file`, and returns its text.
absl::StatusOr<std::string> EncodeSealed(google::protobuf::Message& file, int32_t format);

// FAILED_PRECONDITION for a format above `newest_format`, and DATA_LOSS for any damage. `kind`
// names the format in messages, which call the file "it".
absl::Status DecodeSealed(std::string_view text, const char* kind, int32_t newest_format,
                          google::protobuf::Message& file);

}  // namespace tensorkeep::checkpoint
