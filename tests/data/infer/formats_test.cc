#include <absl/strings/str_replace.h>

#include <initializer_list>
#include <utility>

#include "tests/data/data_test.h"

namespace tensorkeep::data {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using Replacements = std::initializer_list<std::pair<absl::string_view, absl::string_view>>;

constexpr char kHeader[] = "city,price,shop_id,label\n";
constexpr char kRows[] =
    "Köln,1.5,7,1\n"
    "Oslo,-20.25,8,0\n"
    "Köln,,7,0\n"
    ",3000,9,1\n"
    "Oslo,0.125,8,0\n";

std::string Clean(Replacements changes = {}) {
  return absl::StrReplaceAll(absl::StrCat(kHeader, kRows), changes);
}

using Table = DataTest;

TEST_F(Table, AResavedFileGivesTheSameShuffledMinibatches) {
  const Records expected = Read(Scan(Clean()), 1);
  ASSERT_THAT(expected, SizeIs(5));
  const std::string quoted = "\"" + Clean({{",", "\",\""}, {"\n", "\"\n\""}}) + "\"";
  for (const std::string& resaved : {
           "\xef\xbb\xbf" + Clean({{"\n", "\r\n"}}),
           Clean({{"\n", "\r"}}),
           Clean({{"0.125,8,0\n", "0.125,8,0"}}),
           Clean({{",", "\t"}}),
           Clean({{",", "|"}}),
           Clean({{",", " , "}}),
           Clean({{",", ";"}, {".", ","}}),
           "sep=;\n" + Clean({{",", ";"}}),
           "sep=§\n" + Clean({{",", "§"}}),
           Clean({{",", "::"}}),
           Clean({{",", "\x01"}}),
           Clean({{",,", ",–,"}, {"\n,", "\n—,"}}),
           Clean({{",,", "   NA   "}, {"\n,", "\n NA  "}, {",", "  "}}),
           Clean() + "Total,2981.875,,2\n\n",
           ",Unnamed: 0," + Clean({{"\n,", "\n3,3,,"}, {"\nK", "\n1,1,K"}, {"\nO", "\n2,2,O"}}),
           quoted,
           "Sales, by city\n\nExported,2024,,\n" + Clean(),
           "# a comment\n# " + Clean(),
           Clean({{"\n", "\n\n,,,\n"}}) + "\x1a",
           Clean({{"\n", ",\n"}}),
           Clean({{"label\n", "label,\n"}}),
           Clean({{",,", ",N/A,"}, {"\n,", "\n?,"}}),
           Clean({{",,", ",NaN,"}, {"\n,", "\nnull,"}}),
           Clean({{",0\n", ",-1\n"}, {",1\n", ",+1\n"}}),
           Clean({{",0\n", ",0.0\n"}, {",1\n", ",1.0\n"}}),
           Clean({{"8,0\n", "8,No\n"}, {"7,0\n", "7,NO\n"}, {",1\n", ",yes.\n"}}),
           Clean({{",7,", ",7.0,"}, {"3000", "3E+03"}, {"-", "\u2212"}}),
           "," + Clean({{"\n,", "\n3,,"}, {"\nK", "\n1,K"}, {"\nO", "\n2,O"}}),
       }) {
    EXPECT_EQ(Read(Scan(resaved), 1), expected) << resaved;
  }
}

TEST_F(Table, AHeaderIsOptional) {
  const DataOptions options{.label = "4", .categorical = {"3"}};
  const Records expected = Read(Scan(Clean()));
  EXPECT_EQ(Read(Scan(kRows, options)), expected);
  EXPECT_EQ(Read(Scan(absl::StrCat("A title\n", kRows), options)), expected);
  EXPECT_EQ(Read(Scan(absl::StrCat("a,b,c,d\n", kRows), options)), expected);
}

TEST_F(Table, QuotesMayHoldSeparatorsQuotesAndLineBreaks) {
  const Records records =
      Read(Scan("label,text\n1,\"a,\"\"b\"\"\nc\"\n0, \"a,\"\"b\"\"\r\nc\" \n1,24\" "
                "wide\n0,\"24\"\" wide\""));
  ASSERT_THAT(records, SizeIs(4));
  EXPECT_EQ(records[0].ids, records[1].ids);
  EXPECT_EQ(records[2].ids, records[3].ids);
  EXPECT_NE(records[0].ids, records[2].ids);
}

TEST_F(Table, RecordsAndLineNumbersSurviveEveryBufferBoundary) {
  std::string rows;
  for (int i = 0; i < 3000; ++i) rows += "1,\"a\"\"\r\nb\"\r\n";
  for (size_t shift = 0; shift < 12; ++shift) {
    const std::string text =
        "label,x\r\n0," + std::string(shift, 'c') + "\r\n" + rows + "short\r\n";
    EXPECT_THAT(Scan(text), IsBadInput("line 6003: expected 2 cells")) << shift;
  }
}

TEST_F(Table, BadRecordsAreRefusedWithFileLineAndCause) {
  const std::pair<std::string, std::string> cases[] = {
      {Clean({{"3000", "lots"}}), "train, line 5: 'lots' is not a plain number"},
      {Clean({{"1.5", "cheap"}}), "train, line 2: 'cheap' is not a plain number"},
      {Clean({{"3000", "inf"}}), "line 5: 'inf' is not a finite"},
      {Clean({{"3000", "1e999"}}), "line 5: '1e999' is not a finite"},
      {Clean({{"3000", "\"3,000\""}}), "line 5: '3,000' has a comma"},
      {Clean({{"-20.25,", ""}}), "line 3: expected 4 cells but found 3"},
      {Clean({{"3000", "3,000"}}), "line 5: expected 4 cells but found 5"},
      {Clean({{"9,1", "9,2"}}), "line 5: '2' is a third label"},
      {Clean({{"9,1", "9,"}}), "line 5: the label is missing"},
      {"label,n,city\n1,5,\"Oslo\n0,6,Bern\n0,7,Rome\"\n",
       "line 2: a quote opens a cell that takes in"},
      {Clean({{"3000", "\"3000"}}), "line 5: a quoted cell is never closed"},
      {Clean({{"3000", "\"30\"00"}}), "line 5: column 2 has text after its closing quote"},
      {Clean() + std::string(3, '\0'), "line 7: a NUL byte"},
      {"label,x\n1,5%\n0,7%\n", "line 2: '5%' is not a plain number"},
      {"label;x\n1;101 205\n0;7\n", "line 2: '101 205' is not a plain number"},
      {"label;x\n1;$1,250\n0;$7\n", "may have decimals or a thousands"},
      {"label;x\n1;1,250\n0;2,500\n", "line 2: '1,250' may have decimals or a thousands"},
      {"label\tx\n1\t17\n0\t3.888\n", "line 3: '3.888' may have decimals or a thousands"},
      {"label,x\ncat,1\ncat,2\n", "training needs two classes"},
      {"label,x\n1,\n0,\n", "no feature is left"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(Scan(text), IsBadInput(message)) << text;
}

TEST_F(Table, TitlesMayHaveSeparatorsAndNumbers) {
  const Records expected = Read(Scan(Clean()));
  for (const char* title :
       {"Report,2024,Q1,\n", "Exported by,Ann,on,Monday\n", "Period,2024,2025\n"}) {
    EXPECT_EQ(Read(Scan(title + Clean())), expected) << title;
  }
}

TEST_F(Table, ADamagedFirstRecordIsNotTakenForATitleOrHeader) {
  const DataOptions options{.label = "4"};
  EXPECT_THAT(Scan(absl::StrCat("Oslo,2.5\n", kRows), options), IsBadInput("line 1: expected 4"));
  EXPECT_THAT(Scan(absl::StrCat("Rome,oops,7,1\n", kRows), options), IsBadInput("line 1: 'oops'"));
}

TEST_F(Table, AFirstRecordWithARareWordIsNotTakenForAHeader) {
  EXPECT_THAT(Read(Scan("click,3\nview,4\nview,5\n", {.label = "1"})), SizeIs(3));
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan("label,from\nspam,a\nham,b\n"));
  EXPECT_THAT(Read(ScanEval("spam,c\n", training)), SizeIs(1));
}

TEST_F(Table, FilesThatAreNotDataAreRefusedWithAdvice) {
  EXPECT_THAT(Scan("BZh11AY&SY"), IsBadInput("bunzip2"));
  EXPECT_THAT(Scan("\xfd\x37zXZ"), IsBadInput("unxz"));
  EXPECT_THAT(Scan("\x04\x22\x4d\x18"), IsBadInput("unlz4"));
  EXPECT_THAT(Scan("PK\x03\x04"), IsBadInput("zip archive"));
  EXPECT_THAT(Scan("just some words\n"), IsBadInput("neither a LIBSVM record"));
  EXPECT_THAT(Scan(""), IsBadInput("no records"));
  EXPECT_THAT(Scan(kHeader), IsBadInput("no records"));
}

TEST_F(Table, AFileIsNotPassedOverWhenItsSampleEndsWithTheHeader) {
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan(Clean()));
  EXPECT_THAT(ScanEval("Title\n" + Clean({{"Köln,1.5", "\"Köln,1.5"}}), training),
              IsBadInput("line 3: a quoted cell is never closed"));
  EXPECT_THAT(Read(Scan("label," + std::string(1 << 20, 'x') + "\n1,a\n0,b\n")), SizeIs(2));
}

TEST_F(Table, ARepeatedHeaderIsNotScored) {
  const std::string part = "label,city\n1,Oslo\n0,Bern\n";
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan(part));
  const std::string joined = dir_.Write("joined", part + "\ufeff" + part);
  EXPECT_THAT(Dataset::ScanToPredict({joined}, training.encoding(), 1),
              IsBadInput("line 4: the header again"));
}

TEST_F(Table, AnUnclearChoiceOfColumnsSaysWhatToPass) {
  EXPECT_THAT(Scan(kRows), IsBadInput("pass --label"));
  EXPECT_THAT(Scan(Clean({{"shop_id", "click"}})), IsBadInput("could be 'click' or 'label'"));
  EXPECT_THAT(Scan(Clean(), {.label = "sold"}), IsBadInput("the columns are 'city', 'price'"));
  EXPECT_THAT(Scan(kRows, {.label = "5"}), IsBadInput("a number from 1 to 4"));
  EXPECT_THAT(Scan(Clean(), {.ignore = {"label"}}), IsBadInput("already the label"));
  EXPECT_THAT(Scan(Clean({{"city", "price"}}), {.ignore = {"price"}}), IsBadInput("column 1 or 2"));
}

TEST_F(Table, IdsAndHashesAreCategoriesThoughTheyReadAsNumbers) {
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan("y,userId,paid,hash,note\n"
                                                   "1,5,5,12345678,a\n"
                                                   "0,6,6,1e345678,b\n"
                                                   "0,7,7,68fd1e64,c\n",
                                                   {.ignore = {"NOTE"}}));
  EXPECT_THAT(dataset.encoding().Describe(),
              ElementsAre(HasSubstr("column y"), "numeric: paid", "categorical: userId, hash",
                          "ignored: note"));
}

TEST_F(Table, CriteoNeedsNoOptions) {
  std::string text;
  for (int row = 0; row < 4; ++row) {
    absl::StrAppend(&text, row % 2);
    for (int i = 0; i < 13; ++i)
      absl::StrAppend(&text, "\t", i == row ? "" : absl::StrCat(row * i));
    for (int i = 0; i < 26; ++i) absl::StrAppend(&text, "\t", i == 25 - row ? "" : "05839127");
    text += "\n";
  }
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan(text));
  EXPECT_EQ(dataset.Describe(), "4 records in 1 file (Criteo)");
  EXPECT_EQ(dataset.encoding().field_count(), 39);
  EXPECT_THAT(dataset.encoding().Describe(), Contains(HasSubstr("categorical: C1, C2")));
  EXPECT_EQ(Read(dataset).at(1).label, 1);
}

TEST_F(Table, EvaluationDataMayBeSavedAnotherWay) {
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan(Clean()));
  const Records expected = {Read(training).at(0)};
  EXPECT_EQ(Read(ScanEval("Köln,1.5,7,1\n", training)), expected);
  EXPECT_EQ(Read(ScanEval("Shop ID,City,Price,Label\n7,Köln,1.5,1\n", training)), expected);
  EXPECT_EQ(Read(ScanEval("May\nLabel;extra;shop_id;price;city\nTRUE;x;7;1,5;Köln\n", training)),
            expected);
}

TEST_F(Table, EvaluationDataThatDoesNotFitIsRefused) {
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan(Clean()));
  EXPECT_THAT(ScanEval(Clean({{"price", "cost"}}), training),
              IsBadInput("'price' of the training"));
  EXPECT_THAT(ScanEval("Oslo,1,0\n", training), IsBadInput("it has 3 columns"));
  EXPECT_THAT(ScanEval("Oslo,1,7,0,1\n", training), IsBadInput("expected 4 cells but found 5"));
  EXPECT_THAT(ScanEval("Oslo,1,7,2\n", training), IsBadInput("eval, line 1: the label '2'"));
  EXPECT_THAT(ScanEval("Oslo,x,7,1\n", training), IsBadInput("was numeric in training"));
  EXPECT_THAT(ScanEval("1 3:1\n", training), IsBadInput("reads as LIBSVM"));
}

TEST_F(Table, TimesDoNotMakeItLibsvm) {
  ASSERT_OK_AND_ASSIGN(const Dataset dataset,
                       Scan("2024-01-31 12:30,1\n2024-01-31 12:31,0\n", {.label = "2"}));
  EXPECT_EQ(dataset.Describe(), "2 records in 1 file (CSV, no header)");
}

using Sparse = DataTest;

TEST_F(Sparse, LibsvmKeepsIndicesAndDropsCommentsQueryIdsAndZeros) {
  EXPECT_THAT(Read(Scan("My data\n# note\n+1 qid:3 0:1\t7:0.5 9:0 # a \"b\r\n\n-1\n"
                        "-1 -9223372036854775808:1 18446744073709551615:1 ")),
              ElementsAre(Record{1, {0, 7}, {1, 0.5}, {0, 0}}, Record{},
                          Record{0, {INT64_MIN, -1}, {1, 1}, {0, 0}}));
}

TEST_F(Sparse, LibffmKeepsFields) {
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan("1 0:5:1 2:8:0.5\n0 1:6:1\n"));
  EXPECT_EQ(dataset.encoding().field_count(), 3);
  EXPECT_EQ(dataset.encoding().mean_features_per_record(), 1.5);
  EXPECT_THAT(Read(dataset), Contains(Field(&Record::fields, ElementsAre(0, 2))));
  EXPECT_THAT(ScanEval("1 3:5:1\n", dataset), IsBadInput("field 3 is new"));
}

TEST_F(Sparse, BadRecordsAreRefusedWithFileLineAndCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"0 2:nan", "train, line 2: the value in '2:nan' is not a finite"},
      {"0 2:-inf", "line 2: the value in '2:-inf'"},
      {"0 2:", "line 2: '2:' is not a LIBSVM feature"},
      {"0 2:0,5", "line 2: '2:0,5' is not"},
      {"0 age:3", "line 2: 'age:3' is not"},
      {"0 1:2:1", "line 2: '1:2:1' is not"},
      {"2:1 3:1", "line 2: the line starts with '2:1'"},
      {"nan 2:1", "line 2: the label is missing"},
      {"0.5 2:1", "pass --objective regression"},
  };
  for (const auto& [line, message] : cases) {
    EXPECT_THAT(Scan("1 1:1\n" + line + "\n0 1:1\n"), IsBadInput(message)) << line;
  }
  EXPECT_THAT(Scan("1 99999:1:1\n"), IsBadInput("is too large"));
  EXPECT_THAT(Scan("1 1:1\n", {.ignore = {"2"}}), IsBadInput("has no columns"));
}

}  // namespace
}  // namespace tensorkeep::data
