#include "tests/fuzz/target.h"

#include <absl/strings/str_join.h>
#include <google/protobuf/message.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <random>
#include <stdexcept>

#include "core/hash.h"
#include "tests/support/fragments.h"

namespace tensorkeep::fuzz {
namespace {

constexpr std::string_view kPartMarker = "\xfa\xfb\xfc";

[[noreturn]] void Broken(std::string_view what, Where where) {
  throw std::logic_error(
      absl::StrCat(where.file_name(), ":", where.line(), ": ", std::string(what)));
}

}  // namespace

std::string Input::Of(std::initializer_list<uint8_t> choices,
                      const std::vector<std::string>& parts) {
  return std::string(choices.begin(), choices.end()) +
         absl::StrJoin(parts, std::string(kPartMarker));
}

uint8_t Input::Choice() {
  if (rest_.empty()) return 0;
  const auto choice = static_cast<uint8_t>(rest_.front());
  rest_.remove_prefix(1);
  return choice;
}

std::vector<std::string_view> Input::Parts() const {
  std::vector<std::string_view> parts;
  for (std::string_view rest = rest_;;) {
    const size_t end = rest.find(kPartMarker);
    parts.push_back(rest.substr(0, end));
    if (end == std::string_view::npos) return parts;
    rest.remove_prefix(end + kPartMarker.size());
  }
}

base::Bytes InPieces(std::string_view bytes, uint8_t cuts) {
  std::mt19937_64 random(HashText(bytes));
  return Fragmented(base::Bytes(std::string(bytes)), random, 1 + (cuts * cuts));
}

bool Target::Run(std::string_view bytes) const {
#if GOOGLE_PROTOBUF_VERSION < 4022000  // The fuzzer's, which logs each string that is not UTF-8.
  const google::protobuf::LogSilencer silencer;
#endif
  Input input(bytes);
  const Parser& parser = parsers[input.Choice() % parsers.size()];
  return parser.run(input);
}

std::vector<std::string> Target::Seeds(size_t parser) const {
  std::vector<std::string> seeds = parsers[parser].seeds();
  for (std::string& seed : seeds) seed.insert(0, 1, static_cast<char>(parser));
  return seeds;
}

Target TargetNamed(std::string_view name) {
  for (const Target& target :
       {WireTarget(), LogTarget(), ManifestTarget(), ReadersTarget(), RequestsTarget()}) {
    if (name == target.name) return target;
  }
  throw std::invalid_argument(
      "set TENSORKEEP_FUZZ_TARGET to wire, log, manifest, readers or requests");
}

void Require(bool holds, std::string_view property, Where where) {
  if (!holds) Broken("it is not so that " + std::string(property), where);
}

void RequireRefusal(const absl::Status& status, std::initializer_list<absl::StatusCode> codes,
                    Where where) {
  if (status.message().empty() || std::ranges::count(codes, status.code()) == 0) {
    Broken("not the expected refusal: " + status.ToString(), where);
  }
}

void Must(const absl::Status& status, Where where) {
  if (!status.ok()) Broken(status.ToString(), where);
}

bool Equivalent(const google::protobuf::Message& a, const google::protobuf::Message& b) {
  using google::protobuf::util::MessageDifferencer;
  google::protobuf::util::DefaultFieldComparator comparator;
  comparator.set_treat_nan_as_equal(true);
  MessageDifferencer differencer;
  differencer.set_field_comparator(&comparator);
  differencer.set_message_field_comparison(MessageDifferencer::EQUIVALENT);
  return differencer.Compare(a, b);
}

}  // namespace tensorkeep::fuzz
