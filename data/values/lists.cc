#include "data/values/lists.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <optional>

#include "data/read/cells.h"
#include "data/values/numbers.h"
#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

// Hive parts items by 0x02, and a Parquet file's text has 0x1f before each. The space comes last.
constexpr std::string_view kItemSeparatorsAndSpace = "|^\x02\x1f,; ";
constexpr std::string_view kItemSeparators = kItemSeparatorsAndSpace.substr(0, 6);
constexpr std::string_view kSureItemSeparators = kItemSeparatorsAndSpace.substr(0, 4);

bool IsEnclosed(std::string_view text, char open, char close) {
  return text.size() >= 2 && text.front() == open && text.back() == close;
}

bool IsBracketed(std::string_view cell) {
  return IsEnclosed(cell, '[', ']') || IsEnclosed(cell, '{', '}');
}

// The size of the quoted item that `text` starts with, if it does.
std::optional<size_t> QuotedSize(std::string_view text) {
  if (!text.starts_with('\'') && !text.starts_with('"')) return std::nullopt;
  const size_t close = text.find(text.front(), 1);
  if (close == std::string_view::npos) return std::nullopt;
  const bool ends_item = close + 1 == text.size() || absl::ascii_isspace(text[close + 1]) ||
                         kItemSeparators.find(text[close + 1]) != std::string_view::npos;
  return ends_item ? std::optional(close + 1) : std::nullopt;
}

}  // namespace

void ForEachItem(std::string_view cell, bool at_spaces,
                 absl::FunctionRef<void(std::string_view)> visit) {
  if (cell.starts_with("c(")) cell.remove_prefix(1);  // As R writes a vector.
  if (IsBracketed(cell) || IsEnclosed(cell, '(', ')')) cell = cell.substr(1, cell.size() - 2);
  const std::string_view separators = at_spaces ? kItemSeparatorsAndSpace : kItemSeparators;
  while (!cell.empty()) {
    cell = TrimCell(cell);
    const size_t size =
        QuotedSize(cell).value_or(std::min(cell.find_first_of(separators), cell.size()));
    std::string_view item = TrimCell(cell.substr(0, size));
    cell.remove_prefix(std::min(size + 1, cell.size()));
    if (IsEnclosed(item, '\'', '\'') || IsEnclosed(item, '"', '"')) {
      item = item.substr(1, item.size() - 2);
    }
    if (!IsMissing(item)) visit(item);
  }
}

bool HasItemSeparator(std::string_view cell) {
  return cell.find_first_of(kItemSeparators) != std::string_view::npos;
}

bool LooksLikeList(std::string_view cell) {
  if (IsBracketed(cell) || cell.starts_with("c(") || cell.starts_with("('") ||
      cell.find_first_of(kSureItemSeparators) != std::string_view::npos) {
    return true;
  }
  if (const size_t mark = cell.find_first_of(",;"); mark != std::string_view::npos) {
    return !cell.substr(mark + 1).starts_with(' ') || std::ranges::count(cell, cell[mark]) > 1;
  }
  size_t ids = 0;
  size_t words = 0;
  ForEachItem(cell, /*at_spaces=*/true,
              [&](std::string_view item) { ++(IsDigit(item.back()) ? ids : words); });
  return ids > 1 && words == 0;
}

}  // namespace tensorkeep::data
