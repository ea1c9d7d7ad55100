#include "data/infer/spellings.h"

#include <absl/strings/ascii.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "core/hash.h"

namespace tensorkeep::data {
namespace {

uint64_t LooseHash(std::string_view category) {
  if (category.ends_with('.')) category.remove_suffix(1);
  if (std::ranges::all_of(category, absl::ascii_isascii)) {
    return HashText(absl::AsciiStrToLower(std::string(category)));
  }
  utf8proc_uint8_t* folded = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(
      reinterpret_cast<const utf8proc_uint8_t*>(category.data()), std::ssize(category), &folded,
      static_cast<utf8proc_option_t>(UTF8PROC_COMPAT | UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(folded, std::free);
  if (size < 0) return HashText(category);
  return HashText({reinterpret_cast<const char*>(folded), static_cast<size_t>(size)});
}

}  // namespace

bool IsRespelled(std::string_view category, Spellings& known, size_t room) {
  constexpr size_t kLongest = 256;  // Normalizing takes quadratic time on a run of accents.
  if (category.size() > kLongest) return false;
  const uint64_t loose = LooseHash(category);
  if (const auto found = known.find(loose); found != known.end()) {
    return found->second != HashText(category);
  }
  if (known.size() < room) known.emplace(loose, HashText(category));
  return false;
}

}  // namespace tensorkeep::data
