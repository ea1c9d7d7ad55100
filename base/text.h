#pragma once

#include <string>
#include <string_view>

// Helpers for messages that show what a user sent.
namespace tensorkeep::base {

// `text` in single quotes, shortened if long, with anything unprintable escaped.
std::string Quote(std::string_view text);

// The shortest decimal form that reads back as the same number.
std::string Shortest(float value);
std::string Shortest(double value);

bool IsUtf8(std::string_view text);

}  // namespace tensorkeep::base
