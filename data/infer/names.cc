#include "data/infer/names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

bool IsListed(std::string_view word, const char* list) {
  const std::vector<std::string> listed = absl::StrSplit(list, ' ');
  return std::ranges::count(listed, word) > 0;
}

// "user_id:token" has the type "token".
std::pair<std::string_view, std::string_view> NameAndType(std::string_view name) {
  const size_t colon = name.rfind(':');
  if (colon == std::string_view::npos) return {name, ""};
  const std::string_view type = name.substr(colon + 1);
  if (!IsListed(type, "token token_seq float float_seq")) return {name, ""};
  return {name.substr(0, colon), type};
}

// "visitorId" and "VISITOR_ID" both have "visitor" and "id".
std::vector<std::string> WordsOfName(std::string_view name) {
  std::string spaced;
  char previous = ' ';
  for (const char c : name) {
    if (absl::ascii_isupper(c) && absl::ascii_islower(previous)) spaced += ' ';
    spaced += absl::ascii_isalnum(c) || !absl::ascii_isascii(c) ? absl::ascii_tolower(c) : ' ';
    previous = c;
  }
  return absl::StrSplit(spaced, ' ', absl::SkipEmpty());
}

bool EndsInId(const std::string& word) {
  return word.ends_with("idx") ||
         (word.ends_with("id") && !word.ends_with("paid") && !word.ends_with("valid") &&
          !word.ends_with("oid") &&
          !IsListed(word, "acid bid covid fluid grid humid hybrid kid lipid liquid mid solid"));
}

}  // namespace

NameHint HintOf(std::string_view name) {
  const auto [bare, type] = NameAndType(name);
  if (type == "token") return NameHint::kId;
  if (type == "token_seq") return NameHint::kList;
  std::vector<std::string> words = WordsOfName(bare);
  if (words.empty()) return NameHint::kUnnamed;
  // What a join or a label encoder has added to an id's name.
  if (words.size() > 1 && IsListed(words.back(), "1 2 enc encoded left right x y") &&
      EndsInId(words[words.size() - 2])) {
    words.pop_back();
  }
  const std::string& last = words.back();
  const std::string joined = absl::StrJoin(words, "");
  const char* const entities =
      "ad app campaign category customer device item movie photo postcode product promo session "
      "site sku user video zip zipcode";
  if (IsListed(last, "categories genres hist history ids keywords list seq sequence tags") ||
      (IsListed(words.front(), "hist history") && last == "id")) {
    return NameHint::kMaybeList;
  }
  if (last == "id" || words.front() == "id" || IsListed(joined, "uid iid") ||
      (joined.ends_with("id") && IsListed(joined.substr(0, joined.size() - 2), entities))) {
    return NameHint::kId;
  }
  if (IsListed(joined, entities)) return NameHint::kEntity;
  if (IsListed(joined,
               "sampleweight sampleweights samplingweight instanceweight exampleweight "
               "samplewt rowweight recordweight classweight importanceweight")) {
    return NameHint::kWeight;
  }
  if (IsListed(last, "w wt wgt weight weights importance")) return NameHint::kMaybeWeight;
  if (last.ends_with("date") || last.ends_with("time") ||
      IsListed(last, "at day dt hour timestamp ts") || words.front() == "date") {
    return NameHint::kTime;
  }
  const bool is_numbered = words.size() == 2 && IsListed(last, "no nr num number");
  const std::string& noun = is_numbered ? words.front() : joined;
  const bool names_an_entity =
      IsListed(noun, entities) ||
      IsListed(noun,
               "account advertiser album article artist asin author book brand buyer "
               "client creative ean isbn member merchant publisher seller shop song store "
               "track upc vendor visitor");
  return names_an_entity || EndsInId(last) || IsListed(last, "code hash index ix key token")
             ? NameHint::kMaybeId
             : NameHint::kNone;
}

std::string NameKey(std::string_view name) { return Folded(NameAndType(name).first); }

int LabelLikeness(std::string_view name) {
  const std::string key = absl::StrJoin(WordsOfName(NameAndType(name).first), "_");
  if (key == "y" || key == "class") return 1;
  return IsListed(key, "label click clicked is_click target") ? 2 : 0;
}

}  // namespace tensorkeep::data
