#include "data/read/sparse_record.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "data/read/cells.h"
#include "data/read/format.h"
#include "data/values/numbers.h"

namespace tensorkeep::data {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Empty at the end of the line.
std::string_view TakeToken(std::string_view& rest) {
  const auto begin = std::ranges::find_if_not(rest, [](char c) { return IsBlank(c); });
  const auto end = std::find_if(begin, rest.end(), [](char c) { return IsBlank(c); });
  rest = {end, rest.end()};
  return {begin, end};
}

// Most tokens are ruled out without a call.
bool IsQueryId(std::string_view token) { return token[0] == 'q' && token.starts_with("qid:"); }

// Takes "123:" off the front.
template <class Integer>
bool TakeKey(std::string_view& token, Integer& key) {
  const char* const end = token.data() + token.size();
  const auto [next, error] = std::from_chars(token.data(), token.data() + token.size(), key);
  if (error != std::errc() || next == end || *next != ':') return false;
  token = {next + 1, end};
  return true;
}

// Indices are often 64-bit hashes, printed with or without a sign.
bool TakeIndex(std::string_view& token, int64_t& index) {
  if (TakeKey(token, index)) return true;
  uint64_t large = 0;
  if (!TakeKey(token, large)) return false;
  index = static_cast<int64_t>(large);
  return true;
}

absl::Status ParseFeature(std::string_view token, Format format, SparseRecord::Feature& feature) {
  const bool has_field = format == Format::kLibffm;
  std::string_view rest = token;
  std::optional<double> value;
  if ((!has_field || TakeKey(rest, feature.field)) && TakeIndex(rest, feature.index)) {
    value = rest.size() == 1 && rest[0] == '1' ? 1.0 : ParseNumber(rest);
  }
  if (!value) {
    return BadInput("%s is not a %s feature; write it like %s", base::Quote(token),
                    FormatName(format),
                    has_field ? "2:17:0.5 (field:index:value)" : "17:0.5 (index:value)");
  }
  if (!IsUsable(*value)) {
    return BadInput("the value in %s is not a finite number below 1e100; leave out a missing one",
                    base::Quote(token));
  }
  if (feature.field >= kMaxFields) {
    return BadInput("the field in %s is too large; number fields from 0 to at most %d",
                    base::Quote(token), kMaxFields - 1);
  }
  feature.value = *value;
  return absl::OkStatus();
}

bool HasSeparator(std::string_view text) {
  return text.find_first_of(",;|\x01") != kNotFound || text.find("::") != kNotFound;
}

}  // namespace

absl::Status SparseRecord::Parse(std::string_view line, Format format, Purpose purpose) {
  features.clear();
  std::string_view rest = line;
  label = TakeToken(rest);
  if (purpose == Purpose::kScoring && IsFeature(label, format)) {
    label = {};
  } else if (purpose == Purpose::kScoring || label.find(':') == kNotFound) {
    line = rest;
  } else {
    return BadInput("the line starts with %s; put the label first", base::Quote(label));
  }
  for (std::string_view token = TakeToken(line); !token.empty(); token = TakeToken(line)) {
    if (IsQueryId(token)) continue;
    Feature feature;
    TK_RETURN_IF_ERROR(ParseFeature(token, format, feature));
    if (feature.value == 0) continue;
    if (features.size() == kMaxFeaturesPerRecord) {
      return BadInput("the record has more than %d features; keep those that matter most",
                      kMaxFeaturesPerRecord);
    }
    features.push_back(feature);
  }
  return absl::OkStatus();
}

bool IsFeature(std::string_view word, Format format) {
  SparseRecord::Feature feature;
  return word.starts_with("qid:") ||
         (word.find(':') != kNotFound && ParseFeature(word, format, feature).ok());
}

std::string_view FirstWord(std::string_view line) { return TakeToken(line); }

std::optional<Format> SparseShape(std::string_view line, bool any_label) {
  const std::string_view label = TakeToken(line);
  if (label.empty()) return std::nullopt;
  // These tests keep out a table with times in it: "1,2024-01-31 12:30".
  const bool starts_like_date =
      IsDigit(label[0]) && !ParseNumber(label) && label.find(':') == kNotFound;
  if (!any_label && (HasSeparator(label) || starts_like_date)) return std::nullopt;
  std::optional<Format> format;
  for (std::string_view token = TakeToken(line); !token.empty(); token = TakeToken(line)) {
    if (IsQueryId(token)) continue;
    int64_t key = 0;
    if (!TakeIndex(token, key)) return std::nullopt;
    if (HasSeparator(token) && !ParseCellNumber(token)) return std::nullopt;
    if (!format) format = token.find(':') == kNotFound ? Format::kLibsvm : Format::kLibffm;
  }
  return format;
}

}  // namespace tensorkeep::data
