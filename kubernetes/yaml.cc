#include "kubernetes/yaml.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <map>
#include <optional>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/text.h"
#include "base/utf8.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes {
namespace {

std::optional<Json> YamlInteger(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  int base = 10;
  if (text.size() > 1 && text[0] == '0') {
    const char mark = absl::ascii_tolower(text[1]);
    base = mark == 'x' ? 16 : mark == 'b' ? 2 : 8;
    text.remove_prefix(base != 8 || mark == 'o' ? 2 : 1);
  }
  uint64_t magnitude = 0;
  const std::from_chars_result result = std::from_chars(text.begin(), text.end(), magnitude, base);
  if (result.ec != std::errc() || result.ptr != text.end()) return std::nullopt;
  if (!negative) return Json(magnitude);
  if (magnitude > uint64_t{1} << 63) return std::nullopt;
  return Json(static_cast<int64_t>(0 - magnitude));
}

std::optional<Json> YamlFloat(const std::string& text) {
  double value = 0;
  if (text.find_first_not_of("0123456789+-.eE") != std::string::npos ||
      !absl::SimpleAtod(text, &value) || !std::isfinite(value)) {
    return std::nullopt;
  }
  return Json(value);
}

bool UnderscoresAreBetweenDigits(const std::string& text) {
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] != '_') continue;
    if (!absl::ascii_isdigit(text[at - 1]) || !absl::ascii_isdigit(text[at + 1])) return false;
  }
  return true;
}

// What kubectl makes of a scalar without quotes: YAML 1.1, less its times and base 60. Nothing for
// an infinity or a NaN, which JSON lacks.
std::optional<Json> TypePlainScalar(const std::string& text) {
  const auto is_any = [&text](std::initializer_list<std::string_view> words) {
    return std::ranges::find(words, text) != words.end();
  };
  if (is_any({"", "~", "null", "Null", "NULL"})) return Json();
  if (is_any({"y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"})) {
    return Json(true);
  }
  if (is_any({"n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"})) {
    return Json(false);
  }
  if (is_any({".nan", ".NaN", ".NAN", ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf",
              "-.Inf", "-.INF"})) {
    return std::nullopt;
  }
  if (absl::ascii_isdigit(text[0]) || text[0] == '+' || text[0] == '-' ||
      (text[0] == '.' && UnderscoresAreBetweenDigits(text))) {
    std::string digits = text;
    std::erase(digits, '_');
    if (std::optional<Json> number = YamlInteger(digits)) return number;
    if (std::optional<Json> number = YamlFloat(digits)) return number;
  }
  return Json(text);
}

// yaml-cpp turns the escapes \N and \_ into one byte each, not into UTF-8. All else is valid.
std::string RepairYamlEscapes(std::string_view text) {
  std::string repaired;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    base::AppendCharacter(base::ConsumeCharacter(text).value_or(byte), repaired);
  }
  return repaired;
}

// Builds JSON from the parser's events, which unlike its nodes let aliases be counted as they
// expand. It throws as the parser does, the only way to stop that. Messages show no value, since a
// kubeconfig's are secret.
class JsonFromYaml final : public YAML::EventHandler {
 public:
  Json TakeDocument() { return std::exchange(document_, Json()); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    mark_ = mark;
    anchors_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    mark_ = mark;
    Spend(kNodeCost);
    Place({.anchor = anchor});
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    mark_ = mark;
    Spend(kNodeCost + text.size());
    Place({.value = TypedScalar(tag, text),
           .cost = kNodeCost + text.size(),
           .anchor = anchor,
           .merges = tag == "?" && text == "<<"});
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    mark_ = mark;
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) Refuse("an alias is inside its own anchor");
    Spend(found->second.cost);
    CheckDepth(found->second.height);
    Place(found->second);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(mark, anchor, Json::array());
  }
  void OnSequenceEnd() override { Close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(mark, anchor, Json::object());
  }
  void OnMapEnd() override { Close(); }

 private:
  static constexpr size_t kNodeCost = 64;  // Costs are roughly bytes of memory.
  static constexpr size_t kBudget = 32 << 20;

  struct Piece {
    Json value;
    size_t cost = kNodeCost;
    size_t height = 0;
    YAML::anchor_t anchor = YAML::NullAnchor;
    bool merges = false;
  };

  struct Collection {
    Piece piece;
    std::optional<std::string> key;  // That awaits its value.
    bool key_merges = false;
  };

  [[noreturn]] void Refuse(const std::string& why) const {
    throw YAML::ParserException(mark_, why);
  }

  void Spend(size_t cost) {
    spent_ += cost;
    if (spent_ > kBudget) Refuse("the document is too large, with its aliases expanded");
  }

  void CheckDepth(size_t more) const {
    if (open_.size() + more > kDeepestNesting) Refuse("the document is nested too deeply");
  }

  Json TypedScalar(const std::string& tag, const std::string& text) const {
    const std::string standard = "tag:yaml.org,2002:";
    if (tag == "!" || tag == standard + "str") return RepairYamlEscapes(text);
    if (tag == standard + "binary") {
      std::string bytes;
      if (!absl::Base64Unescape(text, &bytes)) Refuse("a !!binary value is not base64");
      return bytes;
    }
    const std::optional<Json> value = TypePlainScalar(text);
    if (!value) Refuse("Kubernetes takes no infinity or NaN; put it in quotes if it is a string");
    if (tag == "?" || (tag == standard + "null" && value->is_null()) ||
        (tag == standard + "bool" && value->is_boolean()) ||
        (tag == standard + "int" && value->is_number_integer()) ||
        (tag == standard + "float" && value->is_number())) {
      return *value;
    }
    Refuse("a value's tag is unknown, or does not fit it; put it in quotes if it is a string");
  }

  void Open(const YAML::Mark& mark, YAML::anchor_t anchor, Json empty) {
    mark_ = mark;
    Spend(kNodeCost);
    CheckDepth(1);
    open_.push_back({.piece = {.value = std::move(empty), .height = 1, .anchor = anchor}});
  }

  void Close() {
    Piece piece = std::move(open_.back().piece);
    open_.pop_back();
    Place(std::move(piece));
  }

  void Place(Piece piece) {
    if (const YAML::anchor_t anchor = std::exchange(piece.anchor, YAML::NullAnchor)) {
      Spend(piece.cost);
      anchors_[anchor] = piece;
    }
    if (open_.empty()) {
      document_ = std::move(piece.value);
      return;
    }
    Collection& parent = open_.back();
    parent.piece.cost += piece.cost;
    parent.piece.height = std::max(parent.piece.height, piece.height + 1);
    Json& into = parent.piece.value;
    if (into.is_array()) {
      into.push_back(std::move(piece.value));
    } else if (!parent.key) {
      if (piece.value.is_null() || piece.value.is_structured()) Refuse("a key must be a string");
      parent.key =
          piece.value.is_string() ? piece.value.get<std::string>() : base::DumpJson(piece.value);
      parent.key_merges = piece.merges;
    } else {
      if (!parent.key_merges) {
        into[*parent.key] = std::move(piece.value);
      } else if (piece.value.is_array()) {
        for (const Json& source : piece.value) Merge(source, into);
      } else {
        Merge(piece.value, into);
      }
      parent.key.reset();
    }
  }

  void Merge(const Json& source, Json& into) const {
    if (!source.is_object()) Refuse("<< takes a mapping, or a list of them");
    into.insert(source.begin(), source.end());  // Keys that are there stay.
  }

  YAML::Mark mark_;
  size_t spent_ = 0;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Piece> anchors_;
  Json document_;
};

absl::StatusOr<Json> OnlyYamlDocument(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  JsonFromYaml builder;
  Json only;
  // At some stray characters, yaml-cpp finds empty documents without end.
  for (int documents = 0; documents < 100; ++documents) {
    if (!parser.HandleNextDocument(builder)) return only;
    Json document = builder.TakeDocument();
    if (document.is_null()) continue;
    if (!only.is_null()) {
      return absl::InvalidArgumentError("the YAML has several documents; give only one");
    }
    only = std::move(document);
  }
  return absl::InvalidArgumentError("invalid YAML: it has a stray character, such as a comma");
}

// The emitter quotes what would break the syntax, but not "1e3" or "on", which would change type.
// So only words, paths and flags are left to it, on which readers of any YAML version agree.
bool IsSurelyText(const std::string& text) {
  const size_t start = text.starts_with("--") ? 2 : 0;
  return text.size() > start && (absl::ascii_isalpha(text[start]) || text[start] == '/') &&
         std::ranges::all_of(text, absl::ascii_isprint) &&
         TypePlainScalar(text).value_or(Json()).is_string();
}

// The emitter would put U+FFFD for what is not UTF-8, and for Unicode's noncharacters.
bool IsEmittedExactly(std::string_view text) {
  while (!text.empty()) {
    const char32_t code = base::ConsumeCharacter(text).value_or(0xffff);
    if ((code & 0xfffe) == 0xfffe || (code >= 0xfdd0 && code <= 0xfdef)) return false;
  }
  return true;
}

void EmitString(const std::string& text, YAML::Emitter& out) {
  if (IsSurelyText(text)) {
    out << text;
  } else if (IsEmittedExactly(text)) {
    out << YAML::DoubleQuoted << text;
  } else {
    out << YAML::Binary(reinterpret_cast<const unsigned char*>(text.data()), text.size());
  }
}

void Emit(const Json& value, YAML::Emitter& out) {
  // Readers look 1,024 characters ahead for a key's colon, and a byte may be escaped as four.
  constexpr size_t kLongestSimpleKey = 250;
  if (value.is_structured() && value.empty()) out << YAML::Flow;
  if (value.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, member] : value.items()) {
      if (key.size() > kLongestSimpleKey) out << YAML::LongKey;
      EmitString(key, out);
      Emit(member, out);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << YAML::BeginSeq;
    for (const Json& item : value) Emit(item, out);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    EmitString(value.get_ref<const std::string&>(), out);
  } else if (value.is_null()) {
    out << YAML::LowerNull << YAML::Null;
  } else {
    out << base::DumpJson(value);
  }
}

}  // namespace

absl::StatusOr<Json> ParseYaml(const std::string& text) {
  if (text.size() > 8 << 20) return absl::InvalidArgumentError("the YAML is larger than 8 MiB");
  // yaml-cpp takes a zero byte for UTF-16, and byte 4 for the end.
  if (!base::IsUtf8(text) || text.find('\0') != std::string::npos ||
      text.find('\4') != std::string::npos) {
    return absl::InvalidArgumentError("the YAML is not text in UTF-8");
  }
  try {
    return OnlyYamlDocument(text);
  } catch (const YAML::Exception& error) {
    return absl::InvalidArgumentError(absl::StrCat("invalid YAML at line ", error.mark.line + 1,
                                                   ", column ", error.mark.column + 1, ": ",
                                                   OneLine(error.msg)));
  }
}

std::string ToYaml(const Json& value) {
  YAML::Emitter out;
  out.SetOutputCharset(YAML::EscapeNonAscii);  // YAML 1.1 takes U+2028 for a line break.
  Emit(value, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace tensorkeep::kubernetes
