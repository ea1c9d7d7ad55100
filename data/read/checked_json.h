#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

// JSON that throws where a number does not fit the integer that it is read into.
namespace tensorkeep::data {

template <class T, class = void>
struct CheckedJsonValue : nlohmann::adl_serializer<T> {};

// The library would cast any number to an integer, which is undefined if it does not fit.
template <class T>
struct CheckedJsonValue<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>>>
    : nlohmann::adl_serializer<T> {
  template <class AnyJson>
  static void from_json(const AnyJson& json, T& value) {
    const auto* natural = json.template get_ptr<const uint64_t*>();
    const auto* whole = json.template get_ptr<const int64_t*>();
    if (natural != nullptr ? !std::in_range<T>(*natural)
                           : whole == nullptr || !std::in_range<T>(*whole)) {
      throw AnyJson::out_of_range::create(406, "not a whole number in its range", nullptr);
    }
    nlohmann::from_json(json, value);
  }
};

using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t,
                                  double, std::allocator, CheckedJsonValue>;

}  // namespace tensorkeep::data
