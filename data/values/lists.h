#pragma once

#include <absl/functional/function_ref.h>

#include <string_view>

// Cells with several values, such as tags or a history.
namespace tensorkeep::data {

// Calls visit(item) for each item of "a|b", "a, b", "['a', 'b']" and the like. Spaces part items
// only if `at_spaces`. Items that are missing are left out.
void ForEachItem(std::string_view cell, bool at_spaces,
                 absl::FunctionRef<void(std::string_view)> visit);

// Whether something other than a space parts the cell's items.
bool HasItemSeparator(std::string_view cell);

// Whether the cell is plainly a list, and not a phrase such as "Paris, France" or "New York".
bool LooksLikeList(std::string_view cell);

}  // namespace tensorkeep::data
