#include "base/utf8.h"

#include <utf8proc.h>

#include <array>

namespace tensorkeep::base {

std::optional<char32_t> ConsumeCharacter(std::string_view& text) {
  utf8proc_int32_t character = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character);
  text.remove_prefix(length > 0 ? length : 1);
  return length > 0 ? std::optional<char32_t>(character) : std::nullopt;
}

void AppendCharacter(char32_t character, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes = {};
  const utf8proc_ssize_t length =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  out.append(bytes.begin(), bytes.begin() + length);
}

std::string_view FirstCharacters(std::string_view text, size_t count) {
  std::string_view rest = text;
  for (; count > 0 && !rest.empty(); --count) ConsumeCharacter(rest);
  return text.substr(0, text.size() - rest.size());
}

}  // namespace tensorkeep::base
