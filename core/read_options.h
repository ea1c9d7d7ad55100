#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace tensorkeep {

// How to read a date such as 04/03/2024.
enum class DateOrder : uint8_t { kDayFirst, kMonthFirst };

inline std::string DateOrderName(DateOrder order) {
  return order == DateOrder::kDayFirst ? "dmy" : "mdy";
}

// What the user says about how one command's data files were saved. A job does not keep it.
struct ReadOptions {
  std::string charset;    // For files without a byte-order mark. Empty: UTF-8.
  std::string separator;  // Empty: each file's rows tell.
  std::optional<DateOrder> date_order;
  std::vector<std::string> new_values;  // Columns that may have only categories new to the model.
};

// Whether the text can stand between cells.
inline bool IsValidSeparator(std::string_view text) {
  constexpr size_t kLongest = 8;
  const bool starts_with_blank = text.size() > 1 && (text[0] == ' ' || text[0] == '\t');
  return !text.empty() && text.size() <= kLongest && !starts_with_blank && base::IsUtf8(text) &&
         text.find_first_of(std::string_view("\"\n\r\0", 4)) == std::string_view::npos;
}

}  // namespace tensorkeep
