// yaml-cpp's emitter leaves bare such strings as "1e3" and "on", which kubectl reads as other
// types.

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>
#include <string_view>

#include "base/json.h"
#include "base/text.h"
#include "kubernetes/yaml.h"
#include "kubernetes/yaml_scalar.h"

namespace tensorkeep::kubernetes {
namespace internal {
namespace {

// Stricter than YAML, so that readers of any of its versions agree: words, paths and flags.
bool NeedsNoQuotes(const std::string& text) {
  const size_t start = text.starts_with("--") ? 2 : 0;
  if (text.size() <= start || !(absl::ascii_isalpha(text[start]) || text[start] == '/'))
    return false;
  const auto harmless = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_./=:@+, ", c);
  };
  return std::ranges::all_of(text, harmless) && !absl::StrContains(text, ": ") &&
         !text.ends_with(':') && !text.ends_with(' ') &&
         TypePlainScalar(text).value_or(Json()).is_string();
}

// Whether `text` has several lines, and "|" or "|-" would keep it exactly.
bool SuitsLiteralBlock(const std::string& text) {
  const auto printable = [](char c) { return c == '\n' || absl::ascii_isprint(c); };
  return absl::StrContains(text, '\n') && absl::ascii_isgraph(text[0]) &&
         std::ranges::all_of(text, printable) && !absl::StrContains(text, " \n") &&
         !text.ends_with(' ') && !text.ends_with("\n\n");
}

// For valid UTF-8.
std::string DoubleQuotedYaml(std::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const int ones = std::countl_one(lead);
    const std::string_view bytes = text.substr(0, std::max(ones, 1));
    text.remove_prefix(bytes.size());
    uint32_t point = lead & (0x7f >> ones);
    for (const char c : bytes.substr(1)) point = point << 6 | (c & 0x3f);

    if (point == '"' || point == '\\') {
      quoted += {'\\', bytes[0]};
    } else if (point == '\n') {
      quoted += "\\n";
    } else if (point == '\t') {
      quoted += "\\t";
    } else if (point < 0x20 || (point >= 0x7f && point <= 0xa0) || point == 0x2028 ||
               point == 0x2029 || point == 0xfeff || point == 0xfffe || point == 0xffff) {
      absl::StrAppendFormat(&quoted, "\\u%04x", point);  // Forbidden, or a kind of line break.
    } else {
      quoted += bytes;
    }
  }
  return quoted + "\"";
}

std::string OneLineYamlString(const std::string& text) {
  if (NeedsNoQuotes(text)) return text;
  return base::IsUtf8(text) ? DoubleQuotedYaml(text)
                            : "!!binary \"" + absl::Base64Escape(text) + "\"";
}

bool IsYamlBlock(const Json& value) { return value.is_structured() && !value.empty(); }

// Goes on from the middle of a line, and ends its last. Later lines have `indent` spaces.
void AppendYaml(const Json& value, size_t indent, std::string& out);

void AppendYamlString(const std::string& text, size_t indent, std::string& out) {
  if (indent == 0 || !SuitsLiteralBlock(text)) {
    out += OneLineYamlString(text) + "\n";
    return;
  }
  const bool ended = text.ends_with('\n');
  out += ended ? "|\n" : "|-\n";
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(text.data(), text.size() - ended), '\n')) {
    absl::StrAppend(&out, std::string(line.empty() ? 0 : indent, ' '), line, "\n");
  }
}

void AppendYamlMember(const std::string& name, const Json& value, size_t indent, std::string& out) {
  constexpr size_t kLongestSimpleKey = 1000;  // Readers look 1,024 characters ahead for a colon.
  const std::string key = OneLineYamlString(name);
  out += key.size() > kLongestSimpleKey ? "? " + key + "\n" + std::string(indent, ' ') : key;
  out += IsYamlBlock(value) ? ":\n" + std::string(indent + 2, ' ') : ": ";
  AppendYaml(value, indent + 2, out);
}

void AppendYaml(const Json& value, size_t indent, std::string& out) {
  if (value.is_string()) {
    AppendYamlString(value.get_ref<const std::string&>(), indent, out);
  } else if (!IsYamlBlock(value)) {
    out += base::DumpJson(value) + "\n";
  } else {
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) out.append(indent, ' ');
      if (value.is_object()) {
        AppendYamlMember(item.key(), *item, indent, out);
      } else {
        out += "- ";
        AppendYaml(*item, indent + 2, out);
      }
    }
  }
}

}  // namespace
}  // namespace internal

std::string ToYaml(const Json& value) {
  std::string text;
  internal::AppendYaml(value, 0, text);
  return text;
}

}  // namespace tensorkeep::kubernetes
