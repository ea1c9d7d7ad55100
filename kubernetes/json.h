#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

// Reads JSON that others have written, whose fields may be missing or of any type. Nothing throws.
namespace tensorkeep::kubernetes {

using Json = nlohmann::json;
using JsonPath = std::initializer_list<const char*>;

// Copying, comparing and printing a value recurse, so nothing deeper is let in.
inline constexpr int kDeepestNesting = 200;

// Nothing unless `text` is one object, of a bounded depth.
std::optional<Json> ParseObject(std::string_view text);

// `text` for a message: on one line, without control characters, and cut if very long.
std::string OneLine(std::string_view text);

// Null if there is no such field.
inline const Json& FieldAt(const Json& object, JsonPath path) {
  static const Json kNull;
  const Json* at = &object;
  for (const char* key : path) {
    const auto found = at->find(key);
    if (found == at->end()) return kNull;
    at = &*found;
  }
  return *at;
}

inline std::string TextAt(const Json& object, JsonPath path) {
  const Json& field = FieldAt(object, path);
  return field.is_string() ? field.get<std::string>() : "";
}

inline std::optional<int64_t> NumberAt(const Json& object, JsonPath path) {
  const Json& field = FieldAt(object, path);
  return field.is_number_integer() ? std::optional(field.get<int64_t>()) : std::nullopt;
}

// The first of a list's items whose `key` has this value, or null.
inline const Json& ItemWith(const Json& list, const char* key, const std::string& value) {
  for (const Json& item : list) {
    if (TextAt(item, {key}) == value) return item;
  }
  return FieldAt(Json(), {key});
}

inline std::string NameOf(const Json& object) { return TextAt(object, {"metadata", "name"}); }
inline std::string UidOf(const Json& object) { return TextAt(object, {"metadata", "uid"}); }
inline std::string OwnerUid(const Json& object) {
  return TextAt(ItemWith(FieldAt(object, {"metadata", "ownerReferences"}), "kind", "Job"), {"uid"});
}
inline bool IsBeingDeleted(const Json& object) {
  return !FieldAt(object, {"metadata", "deletionTimestamp"}).is_null();
}

}  // namespace tensorkeep::kubernetes
