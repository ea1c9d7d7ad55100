#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace tensorkeep::cli {

// Messages quote paths and cells, which need not be UTF-8.
inline std::string Dump(const nlohmann::ordered_json& json) {
  return json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                   nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace tensorkeep::cli
