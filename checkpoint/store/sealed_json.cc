#include "checkpoint/store/sealed_json.h"

#include <absl/strings/str_format.h>
#include <google/protobuf/message.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <charconv>

#include "core/hash.h"

namespace tensorkeep::checkpoint {
namespace {

constexpr size_t kSealDigits = 16;

// Where a top-level field's value starts, past any quote. The fields sought are the file's first.
size_t ValueOffset(std::string_view text, std::string_view quoted_name) {
  const size_t name = text.find(quoted_name);
  if (name == std::string_view::npos) return text.size();
  return std::min(text.find_first_not_of(": \t\r\n\"", name + quoted_name.size()), text.size());
}

std::string SealOf(std::string_view text) { return absl::StrFormat("%016x", HashText(text)); }

absl::Status CheckSealedFormat(std::string_view text, const char* kind, int32_t newest) {
  text.remove_prefix(ValueOffset(text, R"("format_version")"));
  int64_t format = 0;
  std::from_chars(text.data(), text.data() + text.size(), format);
  if (format < 1) return absl::DataLossError("it is truncated or corrupt: it names no format");
  if (format <= newest) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("it has ", kind, " format ", format,
                                                    ", and this build reads up to format ", newest,
                                                    "; use a newer Tensorkeep"));
}

absl::Status CheckSeal(std::string_view text) {
  text.remove_prefix(ValueOffset(text, R"("checksum")"));
  if (text.size() > kSealDigits && text.starts_with(SealOf(text.substr(kSealDigits)))) {
    return absl::OkStatus();
  }
  return absl::DataLossError("it is truncated or corrupt: its checksum does not match");
}

}  // namespace

absl::StatusOr<std::string> EncodeSealed(google::protobuf::Message& file, int32_t format) {
  const google::protobuf::Descriptor& type = *file.GetDescriptor();
  const google::protobuf::Reflection& fields = *file.GetReflection();
  fields.SetInt32(&file, type.FindFieldByName("format_version"), format);
  fields.SetString(&file, type.FindFieldByName("checksum"), std::string(kSealDigits, '0'));

  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (const auto status = google::protobuf::util::MessageToJsonString(file, &text, options);
      !status.ok()) {
    return absl::InternalError(
        absl::StrCat("cannot encode a ", type.name(), ": ", status.ToString()));
  }
  const size_t digits = ValueOffset(text, R"("checksum")");
  text.replace(digits, kSealDigits, SealOf(std::string_view(text).substr(digits + kSealDigits)));
  return text;
}

absl::Status DecodeSealed(std::string_view text, const char* kind, int32_t newest_format,
                          google::protobuf::Message& file) {
  TK_RETURN_IF_ERROR(CheckSealedFormat(text, kind, newest_format));
  TK_RETURN_IF_ERROR(CheckSeal(text));
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;  // A field that must be understood needs a new format.
  if (google::protobuf::util::JsonStringToMessage({text.data(), text.size()}, &file, options)
          .ok()) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat("it is corrupt: it is not the ", kind, " format's JSON"));
}

}  // namespace tensorkeep::checkpoint
