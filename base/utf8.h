#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// Text by the character, through utf8proc.
namespace tensorkeep::base {

// Takes one character off the front of `text`, which must not be empty. Where `text` is not UTF-8,
// takes one byte and returns nothing.
std::optional<char32_t> ConsumeCharacter(std::string_view& text);

void AppendCharacter(char32_t character, std::string& out);

// Up to `count` characters. A byte that is not UTF-8 counts as one.
std::string_view FirstCharacters(std::string_view text, size_t count);

}  // namespace tensorkeep::base
