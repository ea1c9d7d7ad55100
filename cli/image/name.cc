#include "cli/image/name.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/text.h"

namespace tensorkeep::cli {
namespace {

constexpr size_t kMaxImageRepositoryBytes = 255;
constexpr size_t kMaxImageTagBytes = 128;

// Before a colon, buildah reads these as a kind of storage: "dir:out" is the folder "out".
constexpr std::array<absl::string_view, 10> kImageTransports = {
    "atomic",        "containers-storage",
    "dir",           "docker-archive",
    "docker-daemon", "oci",
    "oci-archive",   "ostree",
    "sif",           "tarball"};

// Letters and digits, with any of `marks` between them.
bool IsImageWord(absl::string_view word, absl::string_view marks) {
  const auto allowed = [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(marks, c);
  };
  return !word.empty() && absl::ascii_isalnum(word.front()) && absl::ascii_isalnum(word.back()) &&
         std::ranges::all_of(word, allowed);
}

bool IsImageRegistry(absl::string_view registry) {
  const size_t colon = std::min(registry.find(':'), registry.size());
  const absl::string_view port = colon < registry.size() ? registry.substr(colon + 1) : "443";
  return IsImageWord(registry.substr(0, colon), ".-") && !port.empty() &&
         std::ranges::all_of(port, absl::ascii_isdigit);
}

bool IsImagePath(absl::string_view path) {
  const std::vector<absl::string_view> parts = absl::StrSplit(path, '/');
  return std::ranges::none_of(path, absl::ascii_isupper) &&
         std::ranges::all_of(parts, [](auto part) { return IsImageWord(part, "._-"); });
}

bool IsImageTag(absl::string_view tag) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-", c); };
  return !tag.empty() && tag.size() <= kMaxImageTagBytes && tag[0] != '.' && tag[0] != '-' &&
         std::ranges::all_of(tag, allowed);
}

}  // namespace

bool IsImageDigest(absl::string_view text) {
  return absl::ConsumePrefix(&text, "sha256:") && text.size() == 64 &&
         text.find_first_not_of("0123456789abcdef") == absl::string_view::npos;
}

absl::StatusOr<ImageName> ImageName::Parse(const std::string& text) {
  const auto refuse = [&](const char* why) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(text), " is not an image's name: ", why));
  };
  ImageName name{.text = text};
  absl::string_view rest = text;
  if (const size_t at = rest.find('@'); at != absl::string_view::npos) {
    name.digest = text.substr(at + 1);
    if (!IsImageDigest(name.digest)) return refuse("a digest is sha256: and 64 hex digits");
    rest = rest.substr(0, at);
  }
  if (const size_t last = rest.find_last_of(":/"); last < rest.size() && rest[last] == ':') {
    if (!IsImageTag(rest.substr(last + 1))) {
      return refuse("a tag is up to 128 letters, digits, '_', and after the first, '.' or '-'");
    }
    rest = rest.substr(0, last);
  }
  if (rest.size() > kMaxImageRepositoryBytes) return refuse("it is longer than 255 characters");

  const absl::string_view first = rest.substr(0, rest.find('/'));
  const bool is_host = first == "localhost" || first.find_first_of(".:") < first.size();
  if (is_host && first.size() < rest.size()) {
    if (!IsImageRegistry(first)) return refuse("a registry is HOST or HOST:PORT, with no scheme");
    name.registry = std::string(first);
    rest.remove_prefix(first.size() + 1);
  }
  if (!IsImagePath(rest)) {
    return refuse("use lower-case letters and digits, with '/', '.', '_' or '-' between them");
  }
  if (const size_t colon = text.find(':');
      colon < text.size() && std::ranges::count(kImageTransports, text.substr(0, colon)) > 0) {
    return refuse("buildah would take it for a local file; put a registry or localhost/ before it");
  }
  return name;
}

}  // namespace tensorkeep::cli
