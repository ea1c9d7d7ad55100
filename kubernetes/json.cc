#include "kubernetes/json.h"

#include <absl/strings/ascii.h>

#include "base/utf8.h"

namespace tensorkeep::kubernetes {
namespace {

bool NestsTooDeeply(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++at;
    } else if (c == '[' || c == '{') {
      if (++depth > kDeepestNesting) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

}  // namespace

std::optional<Json> ParseObject(std::string_view text) {
  if (NestsTooDeeply(text)) return std::nullopt;
  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!value.is_object()) return std::nullopt;
  return std::make_optional(std::move(value));
}

std::string OneLine(std::string_view text) {
  const std::string_view shown = base::FirstCharacters(text, 2000);
  std::string line(shown);
  for (char& c : line) {
    if (absl::ascii_iscntrl(c)) c = ' ';
  }
  absl::StripAsciiWhitespace(&line);
  return shown.size() < text.size() ? line + "..." : line;
}

}  // namespace tensorkeep::kubernetes
