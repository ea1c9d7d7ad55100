#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <string>
#include <utility>

#include "tests/data/data_test.h"

namespace tensorkeep::data {
namespace {

// Eight rows like `pattern`, in which L is the label and # the row's number.
std::string RowsLike(const std::string& pattern) {
  std::string text;
  for (int i = 0; i < 8; ++i) {
    text +=
        absl::StrReplaceAll(pattern + "\n", {{"L", absl::StrCat(i % 2)}, {"#", absl::StrCat(i)}});
  }
  return text;
}

using Separators = DataTest;

TEST_F(Separators, WhatIsInsideACellNeverWins) {
  const std::pair<const char*, const char*> cases[] = {
      {"L,u#,67|78|83|65|8#,4", "CSV,"},
      {"L,u#,4,67|78|83|65|8#", "CSV,"},
      {"L,u#,\"6;7;8;#\"", "CSV,"},
      {"L\t6,7,8,#\t4", "TSV"},
      {"L\t6 7 8 9 #", "TSV"},
      {"L|6,7,8,#|4", "'|'"},
      {"L;a,b,c#;4", "';'"},
      {"L;2,5;#,5", "';'"},
      {"L::a|b|c#::4", "'::'"},
      {"L, 2, #", "CSV,"},
      {"L | 2 | #", "'|'"},
      {"L,2024-01-31 12:3#", "CSV,"},
      {"L\x01u# 12:30\x01z", "'\\x01'"},
      {"L 2,5 #", "' '"},
  };
  for (const auto& [pattern, form] : cases) {
    const absl::StatusOr<Dataset> data = Scan(RowsLike(pattern), {.label = "1"});
    ASSERT_OK(data) << pattern;
    EXPECT_THAT(data->Describe(), testing::HasSubstr(form)) << pattern;
    EXPECT_EQ(data->records(), 8) << pattern;
  }
}

TEST_F(Separators, TwoThatFitEquallyNeedTheFlag) {
  const std::string text = RowsLike("6|7|#,u#,L");
  EXPECT_THAT(Scan(text, {.label = "3"}),
              IsBadInput("could be ',' or '|'; choose with --separator"));
  EXPECT_EQ(Read(Scan(text, {.label = "3"}, {.separator = ","})).size(), 8);
  for (const char* rating_and_history : {"L,72 97 #", "L,1;4;#"}) {
    EXPECT_THAT(Scan(RowsLike(rating_and_history), {.label = "1"}), IsBadInput("--separator"));
  }
}

TEST_F(Separators, TheFlagMayNameAnyText) {
  const Records expected = Read(Scan(RowsLike("L,u#,4"), {.label = "1"}));
  for (const std::string separator : {"~", "||", "<SEP>", "#", "¦"}) {
    const std::string text = absl::StrReplaceAll(RowsLike("L,u#,4"), {{",", separator}});
    EXPECT_EQ(Read(Scan(text, {.label = "1"}, {.separator = separator})), expected) << separator;
  }
}

TEST_F(Separators, OtherToolsFormatsAreNoTables) {
  for (const char* pattern : {"L |user u# age:3 |item i#", "L | price:0.# size:3"}) {
    EXPECT_THAT(Scan(RowsLike(pattern), {.label = "1"}), IsBadInput("Vowpal Wabbit")) << pattern;
  }
  for (const char* pattern : {"L age:3# city:1", "__label__L some more words"}) {
    EXPECT_THAT(Scan(RowsLike(pattern), {.label = "1"}), IsBadInput("neither a LIBSVM")) << pattern;
  }
}

TEST_F(Separators, QuotesMayBeAsATsvWriterOrSparkLeavesThem) {
  const Records expected =
      Read(Scan("label,text,n\n1,\"\"\"Old Town\"\", east\",1\n"
                "0,\"24\"\"\",2\n1,\"\"\"open\",3\n0,\"\"\"all\"\"\",4\n"));
  ASSERT_EQ(expected.size(), 4);
  EXPECT_EQ(Read(Scan("label\ttext\tn\n1\t\"Old Town\", east\t1\n"
                      "0\t24\"\t2\n1\t\"open\t3\n0\t\"all\"\t4\n")),
            expected);
  EXPECT_EQ(Read(Scan("label,text,n\n1,\"\\\"Old Town\\\", east\",1\n"
                      "0,\"24\\\"\",2\n1,\"\\\"open\",3\n0,\"\\\"all\\\"\",4\n")),
            expected);
}

TEST_F(Separators, ABackslashMayEndAQuotedCell) {
  EXPECT_EQ(Read(Scan("label,path,n\n1,\"C:\\\",1\n0,\"D:\\\",2\n")),
            Read(Scan("label,path,n\n1,C:\\,1\n0,D:\\,2\n")));
}

TEST_F(Separators, RowIndexesOfRAndPandasAreNoFeatures) {
  const Records expected = Read(Scan("city,n,label\n" + RowsLike("c#,1#,L")));
  for (const std::string& text :
       {"\"city\" \"n\" \"label\"\n" + RowsLike("\"#\" \"c#\" 1# L"),
        "city\tn\tlabel\n" + RowsLike("row#\tc#\t1#\tL"),
        "\"\",X,city,n,label\n" + RowsLike("#,#,c#,1#,L"),
        "index,city,n,label\n" + RowsLike("#,c#,1#,L"),
        "Unnamed: 0.1,Unnamed: 0,city,n,label\n" + RowsLike("#,#,c#,1#,L")}) {
    EXPECT_EQ(Read(Scan(text)), expected) << text;
  }
}

}  // namespace
}  // namespace tensorkeep::data
