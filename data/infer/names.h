#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// What a column's name says about it.
namespace tensorkeep::data {

enum class NameHint : uint8_t {
  kNone,
  kUnnamed,
  kId,           // user_id, itemId
  kEntity,       // user, device, zip: ids or words
  kMaybeId,      // user_idx, visitorid, store: ids if they are whole numbers
  kTime,         // date, created_at
  kWeight,       // sample_weight
  kMaybeWeight,  // weight, w
  kList,         // RecBole's genres:token_seq
  kMaybeList,    // tags, hist_item_id: lists if any cell is one, and else as kMaybeId
};

NameHint HintOf(std::string_view name);

// Equal for two names of one column. It ignores letter case, and a type such as RecBole's ":token".
std::string NameKey(std::string_view name);

// 2 for a name such as "label" or "click", 1 for one that may also name a feature, and else 0.
int LabelLikeness(std::string_view name);

}  // namespace tensorkeep::data
