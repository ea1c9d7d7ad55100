#include "kubernetes/yaml.h"

#include <random>

#include "tests/support/status_matchers.h"

namespace tensorkeep::kubernetes {
namespace {

// As JSON, which tells 1 from 1.0.
std::string Parsed(const std::string& yaml) {
  const absl::StatusOr<Json> value = ParseYaml(yaml);
  return value.ok() ? value->dump() : value.status().ToString();
}

TEST(YamlTest, PlainScalarsAreTypedAsKubectlTypesThem) {
  EXPECT_EQ(Parsed("[y, No, ON, off, true, tRue, ~, null, Null]"),
            R"([true,false,true,false,true,"tRue",null,null,null])");
  EXPECT_EQ(Parsed("[-7, +7, 0x1F, 0644, 0o17, -0b11, 1_000, 18446744073709551615]"),
            "[-7,7,31,420,15,-3,1000,18446744073709551615]");
  EXPECT_EQ(Parsed("[1e3, .5, -2., 09]"), "[1000.0,0.5,-2.0,9.0]");
  EXPECT_EQ(Parsed("[500m, 1.2.3, 1:20, 2001-01-01, 0x, 1e999, inf, _1, ._1, --1]"),
            R"(["500m","1.2.3","1:20","2001-01-01","0x","1e999","inf","_1","._1","--1"])");
  EXPECT_EQ(Parsed("{8080: a, on: b}"), R"({"8080":"a","true":"b"})");
}

TEST(YamlTest, QuotedAndTaggedScalarsKeepTheirType) {
  EXPECT_EQ(Parsed(R"(['1', "no", 'null', "", !!str 2, !!str null, !!int "3", "é\_\N"])"),
            "[\"1\",\"no\",\"null\",\"\",\"2\",\"null\",3,\"é\u00a0\xc2\x85\"]");
  EXPECT_EQ(Parsed("a: |-\n  1\nb: >-\n  true\nc:\n"), R"({"a":"1","b":"true","c":null})");
}

TEST(YamlTest, AnchorsAndMergeKeysAreExpanded) {
  EXPECT_EQ(Parsed("---\n- &x {a: 1, b: 1}\n- {b: 2, <<: [*x, {a: 3, c: 3}]}\n- {'<<': *x}\n---\n"),
            R"([{"a":1,"b":1},{"a":1,"b":2,"c":3},{"<<":{"a":1,"b":1}}])");
}

TEST(YamlTest, WhatHasNoMeaningOrNoBoundIsRefused) {
  std::string wide = "- &a0 [x]\n";
  std::string deep = wide;
  for (int i = 0; i < 300; ++i) {
    absl::StrAppend(&wide, "- &a", i + 1, " [*a", i, ", *a", i, ", *a", i, "]\n");
    absl::StrAppend(&deep, "- &a", i + 1, " [*a", i, "]\n");
  }
  for (const auto& [yaml, cause] :
       std::vector<std::pair<std::string, std::string>>{{wide, "too large"},
                                                        {deep, "too deeply"},
                                                        {std::string(10'000, '['), "too deeply"},
                                                        {"&a [*a]", "its own anchor"},
                                                        {"*a", "anchor"},
                                                        {"a: 1\n---\nb: 2", "several documents"},
                                                        {",", "stray"},
                                                        {"a: 1\nb: .inf", "line 2"},
                                                        {"[a]: b", "key"},
                                                        {"<<: 1", "mapping"},
                                                        {"!!int x", "tag"},
                                                        {"a: \xff", "UTF-8"}}) {
    EXPECT_THAT(ParseYaml(yaml), StatusIs(absl::StatusCode::kInvalidArgument, cause));
  }
}

TEST(YamlTest, IsWrittenInBlockStyle) {
  const Json value = Json::parse(R"({"kind": "Pod", "none": {}, "spec": [
      {"args": ["--ps=2", "2", "on", "a: b"], "cpu": 0.5}, [true, null], "one\n\n two\n"]})");
  EXPECT_EQ(ToYaml(value), R"(kind: Pod
none: {}
spec:
  - args:
      - --ps=2
      - "2"
      - "on"
      - "a: b"
    cpu: 0.5
  -
    - true
    - null
  - "one\n\n two\n"
)");
}

TEST(YamlTest, AnyStringSurvivesAsKeyOrValue) {
  std::vector<std::string> pieces = {"",         "true",
                                     "null",     "1e3",
                                     "0x10",     "y",
                                     "on",       "a: b",
                                     "a #b",     "<<",
                                     "---",      "...",
                                     "a\n",      "\r\n",
                                     "\u2028",   "\ufeff",
                                     "\u00a0",   "é",
                                     "\xc2\x85", "\U0001f600",
                                     "\uffff",   std::string(2000, 'k')};
  for (int byte = 0; byte < 130; ++byte) pieces.emplace_back(1, byte);
  std::vector<std::string> texts = pieces;
  pieces.insert(pieces.end(), 40, "\n");
  pieces.insert(pieces.end(), 20, " ");
  std::mt19937 random(1);
  while (texts.size() < 2000) {
    std::string& text = texts.emplace_back();
    for (size_t count = 2 + random() % 4; count > 0; --count)
      text += pieces[random() % pieces.size()];
  }
  for (const std::string& text : texts) {
    const Json keyed = Json::object({{text, text}});
    for (const Json& value : {Json(text), keyed, Json::array({text, keyed, {{text, keyed}}})}) {
      const absl::StatusOr<Json> read = ParseYaml(ToYaml(value));
      ASSERT_TRUE(read.ok() && *read == value) << ToYaml(value) << read.status();
    }
  }
}

}  // namespace
}  // namespace tensorkeep::kubernetes
