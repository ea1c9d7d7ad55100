#include <absl/strings/escaping.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <sstream>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/text.h"
#include "kubernetes/untrusted_json.h"
#include "kubernetes/yaml.h"
#include "kubernetes/yaml_scalar.h"

namespace tensorkeep::kubernetes {
namespace internal {
namespace {

// yaml-cpp turns the escapes \N and \_ into one byte each, not into UTF-8. All else is valid.
std::string RepairYamlEscapes(const std::string& text) {
  std::string repaired;
  int awaited = 0;  // Continuation bytes.
  for (const unsigned char c : text) {
    const int ones = std::countl_one(c);
    if (ones == 1 && awaited == 0) repaired += '\xc2';
    awaited = std::max(ones == 1 ? awaited - 1 : ones - 1, 0);
    repaired += c;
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

}  // namespace
}  // namespace internal

absl::StatusOr<Json> ParseYaml(const std::string& text) {
  if (text.size() > 8 << 20) return absl::InvalidArgumentError("the YAML is larger than 8 MiB");
  // yaml-cpp takes a zero byte for UTF-16, and byte 4 for the end.
  if (!base::IsUtf8(text) || text.find('\0') != std::string::npos ||
      text.find('\4') != std::string::npos) {
    return absl::InvalidArgumentError("the YAML is not text in UTF-8");
  }
  try {
    return internal::OnlyYamlDocument(text);
  } catch (const YAML::Exception& error) {
    return absl::InvalidArgumentError(absl::StrCat("invalid YAML at line ", error.mark.line + 1,
                                                   ", column ", error.mark.column + 1, ": ",
                                                   internal::OneLine(error.msg)));
  }
}

}  // namespace tensorkeep::kubernetes
