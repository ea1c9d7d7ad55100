#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>

// Categories are compared exactly, as ids such as "aB3" and "Ab3" must be. This notices where that
// splits one category in two, as it does all of them in a file that was saved in capitals.
namespace tensorkeep::data {

// A sample of a column's categories, as hashes: the exact spelling's, by the loose one's. Spellings
// are loosely the same if they differ in letter case, Unicode form or a closing full stop.
using Spellings = std::map<uint64_t, uint64_t>;

// Whether `known` spells the canonical `category` in another way. If it lacks the category and has
// fewer than `room` entries, it gets it.
bool IsRespelled(std::string_view category, Spellings& known, size_t room);

}  // namespace tensorkeep::data
