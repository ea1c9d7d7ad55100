#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace tensorkeep::base {

// JSON text, on one line unless `indent` is given. Paths and cells need not be UTF-8, so a byte
// that is not becomes U+FFFD, where nlohmann's default would throw.
template <class Json = nlohmann::ordered_json>
std::string DumpJson(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace tensorkeep::base
