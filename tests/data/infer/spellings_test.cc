#include <absl/strings/str_cat.h>

#include <string>
#include <utility>
#include <vector>

#include "tests/data/data_test.h"

namespace tensorkeep::data {
namespace {

using Cells = std::vector<std::string>;

// A file of one feature column, whose cells come several times each.
std::string FileOf(const std::string& name, const Cells& cells, const char* separator = ",") {
  std::string text = absl::StrCat("label", separator, name, "\n");
  for (size_t i = 0; i < 5 * cells.size(); ++i) {
    absl::StrAppend(&text, i % 2, separator, "\"", cells[i % cells.size()], "\"\n");
  }
  return text;
}

class Spellings : public DataTest {
 protected:
  // Each other spelling trains the same model, and gets the same scores from the first's model.
  void ExpectAlike(const std::string& name, const std::vector<Cells>& spellings) {
    ASSERT_OK_AND_ASSIGN(const Dataset first, Scan(FileOf(name, spellings[0])));
    const Records expected = Read(first);
    ASSERT_FALSE(expected.empty());
    EXPECT_NE(expected[0].ids, expected[1].ids);
    for (const Cells& cells : spellings) {
      EXPECT_EQ(Read(ScanEval(FileOf(name, cells), first)), expected) << cells[0];
      EXPECT_EQ(Read(Scan(FileOf(name, cells))), expected) << cells[0];
    }
  }
};

TEST_F(Spellings, WordsMayDifferInCaseUnicodeFormAndSpace) {
  ExpectAlike("city", {{"São Paulo", "iPhone", "Gießen"},
                       {"SÃO PAULO.", "IPHONE", "GIESSEN"},
                       {"Sa\u0303o\u00a0Paulo", "\uff49Phone", "Gie\u00adßen"},
                       {"São  Paulo", "iphone\u200b", "\u3000Gießen"}});
}

TEST_F(Spellings, OneFileMayHaveAWordInSeveralCases) {
  const Records records = Read(Scan(FileOf("site", {"Oslo", "OSLO", "oslo", "Bern", "McAllen"})));
  EXPECT_EQ(records.at(0).ids, records.at(1).ids);
  EXPECT_EQ(records.at(0).ids, records.at(2).ids);
  const Records devices = Read(Scan(FileOf("model", {"iPhone", "iphone", "iPad", "MacBook"})));
  EXPECT_EQ(devices.at(0).ids, devices.at(1).ids);
}

TEST_F(Spellings, IdsWhoseCaseMattersStayApart) {
  Cells many = {"dQw4w9WgXcQ"};
  for (int i = 0; i < 300; ++i) many.push_back(absl::StrCat("xY", i, "zW"));
  many.emplace_back("dqw4w9wgxcq");
  Cells letters;
  for (char letter = 'a'; letter <= 'z'; ++letter) letters.emplace_back(1, letter);
  letters.emplace_back("A");
  for (const auto& [name, cells] : {std::pair("x", Cells{"aB3x", "Ab3X"}),
                                    {"user_id", {"abc", "ABC"}},
                                    {"x", many},
                                    {"x", letters}}) {
    const Records records = Read(Scan(FileOf(name, cells)));
    EXPECT_NE(records.at(0).ids, records.at(cells.size() - 1).ids) << cells[0];
  }
}

TEST_F(Spellings, HexadecimalHashesMayBeInCapitals) {
  ExpectAlike("x", {{"68fd1e64", "1e345678", "05839127"}, {"68FD1E64", "1E345678", "05839127"}});
}

TEST_F(Spellings, WholeIdsMayBeInAnyNotation) {
  ExpectAlike("user_id", {{"7", "100000", "12345670"},
                          {"007", "0100000", "+12345670"},
                          {"7.0", "1e+05", "12345670"},
                          {"7", "1e5", "1234567E1"},
                          {"7.000", "100000.000", "12345670.000"},
                          {"7,0", "1,0E+05", "12345670,00"},
                          {"7.000000000e+00", "1.000000000e+05", "1.234567000e+07"}});
  ExpectAlike("user_id", {{"12345678", "12345670"}, {"1.2345678E7", "1.234567E7"}});
}

TEST_F(Spellings, IdsThatAFloatHasRoundedAreRefused) {
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan(FileOf("user_id", {"7", "8"})));
  for (const char* id :
       {"1.23457E+11", "1.23457e+06", "9007199254740992.0", "1.2345678901234568e+18"}) {
    const auto is_refused =
        IsBadInput(absl::StrCat("line 3: '", id, "' in column user_id is an id"));
    EXPECT_THAT(Scan(FileOf("user_id", {"7", id})), is_refused);
    EXPECT_THAT(ScanEval(FileOf("user_id", {"7", id}), training), is_refused);
  }
}

TEST_F(Spellings, IdsThatHaveBeenThroughA32BitFloatAreRefused) {
  Cells exact;
  Cells rounded;
  for (int id = 20'000'000; id < 20'000'100; ++id) {
    exact.push_back(absl::StrCat(id, ".0"));
    rounded.push_back(absl::StrCat(static_cast<int>(static_cast<float>(id)), ".0"));
  }
  EXPECT_OK(Scan(FileOf("user_id", exact)));
  EXPECT_THAT(Scan(FileOf("user_id", rounded)), IsBadInput("float notation has rounded"));
}

TEST_F(Spellings, CategoriesThatAreFractionsMayBeInAnyNotation) {
  ExpectAlike("category", {{"2.5", "0.5", "3"}, {"2.50", ".5", "3.00"}, {"2,5", "0,5", "3"}});
  const Records versions = Read(Scan(FileOf("category", {"3.1", "3.10"})));
  EXPECT_NE(versions.at(0).ids, versions.at(1).ids);
}

TEST_F(Spellings, IdsMayHaveThousandsSeparatorsUnlessThoseMayBeDecimals) {
  ExpectAlike("user_id", {{"7", "2040", "1000000"},
                          {"7", "2,040", "1,000,000"},
                          {"7", "2.040", "1.000.000"},
                          {"7", "2\u00a0040", "1 000 000"}});
  for (const char* other : {"7", "2.040"}) {
    EXPECT_THAT(Scan(FileOf("user_id", {other, "100.000"})), IsBadInput("thousands separator"));
  }
}

TEST_F(Spellings, QuantitiesMayBeDressedForDisplay) {
  ExpectAlike("price", {{"1081.92", "-7.5", "2000000"},
                        {"1,081.92", "-7.50", "2,000,000.00"},
                        {"$1,081.92", "-$7.50", "$2000000"},
                        {"1.081,92 €", "-7,50 €", "2.000.000,00 €"},
                        {"1\u00a0081,92\u00a0€", "-7,5", "2\u202f000\u202f000"},
                        {"1'081.92", "-7.5", "２００００００"}});
}

TEST_F(Spellings, FlagsMayBeWordsLettersOrDigits) {
  ExpectAlike("new", {{"1", "0"},
                      {"TRUE", "False"},
                      {"yes", "no"},
                      {"Y", "N"},
                      {"t", "f"},
                      {"1.0", "0.0"},
                      {"WAHR", "FALSCH"}});
  ASSERT_OK_AND_ASSIGN(const Dataset women, Scan(FileOf("sex", {"F"})));
  EXPECT_OK(ScanEval(FileOf("sex", {"F", "M"}), women));
}

TEST_F(Spellings, DatesMayBeInAnyUsualSpelling) {
  ExpectAlike("date", {{"2024-03-04", "2024-03-25"},
                       {"2024/3/4", "2024/3/25"},
                       {"04/03/2024", "25/03/2024"},
                       {"3/4/24", "3/25/24"},
                       {"04.03.2024", "25.03.2024"},
                       {"4-Mar-24", "25-Mar-24"},
                       {"March 4, 2024", "Monday, March 25th, 2024"},
                       {"2024年3月4日", "2024年3月25日"},
                       {"2024-03-04 00:00:00", "2024-03-25T00:00:00.000Z"},
                       {"45355", "45376"},
                       {"20240304", "20240325"}});
}

TEST_F(Spellings, TimesMayBeInAnyUsualSpelling) {
  ExpectAlike("time", {{"2024-03-04 21:00:00", "2024-03-25 00:30:15"},
                       {"3/4/2024 9:00 PM", "3/25/2024 12:30 AM"},
                       {"2024-03-04T22:00:00+01:00", "2024-03-24T19:30:15-0500"},
                       {"Mon, 04 Mar 2024 21:00:00 GMT", "Mon Mar 25 00:30:15 2024"},
                       {"20240304T210000Z", "20240325 00:30:15"},
                       {"04/Mar/2024:21:00:00 +0000", "2024-03-24 17:30:15 PDT"},
                       {"45355.875", "45376.02100694"},
                       {"1709586000", "1711326615"},
                       {"1709586000000", "1711326615000"},
                       {"1709586000000000000", "1.711326615e+18"}});
}

TEST_F(Spellings, DayAndMonthThatTheFileCannotTellApartNeedTheFlag) {
  ASSERT_OK_AND_ASSIGN(const Dataset clean, Scan(FileOf("date", {"2024-03-04", "2024-05-05"})));
  const Records expected = Read(clean);
  const std::string text = FileOf("date", {"04/03/2024", "05/05/2024"});
  EXPECT_THAT(ScanEval(text, clean), IsBadInput("line 2: '04/03/2024' may have its day or its"));
  EXPECT_EQ(Read(ScanEval(text, clean, {.date_order = DateOrder::kDayFirst})), expected);
  EXPECT_NE(Read(ScanEval(text, clean, {.date_order = DateOrder::kMonthFirst})), expected);
  EXPECT_THAT(Scan(FileOf("date", {"04/03/2024", "25/03/2024", "03/25/2024"})),
              IsBadInput("has its day first, and"));
}

TEST_F(Spellings, DigitsThatMayBeAnotherTimeAreRefused) {
  EXPECT_THAT(Scan(FileOf("time", {"2024030617", "2024030700"})), IsBadInput("may be Unix time"));
  EXPECT_THAT(Scan(FileOf("time", {"202403061700"})), IsBadInput("may be Unix time"));
  EXPECT_OK(Scan(FileOf("time", {"2024030617", "2024030688"})));
  EXPECT_THAT(Scan(FileOf("date", {"24-03-06", "24-03-07", "24-03-18"})), IsBadInput("year first"));
  EXPECT_OK(Scan(FileOf("date", {"06-03-24", "07-03-24", "18-03-24"})));
}

TEST_F(Spellings, ACellThatIsNoDateIsRefusedAmongDates) {
  EXPECT_THAT(Scan(FileOf("date", {"2024-03-04", "2024-03-05", "2024-02-30"})),
              IsBadInput("line 4: '2024-02-30' is not a date"));
}

TEST_F(Spellings, AListsItemsAreAClosedSetToo) {
  ASSERT_OK_AND_ASSIGN(const Dataset scanned, Scan(FileOf("x", {"war|comedy", "comedy|drama"})));
  ASSERT_OK_AND_ASSIGN(const Encoding stored, Encoding::Parse(scanned.encoding().Serialize()));
  const auto score = [&](const Cells& cells) {
    return Dataset::ScanWith({dir_.Write("new", FileOf("x", cells))}, stored, 1);
  };
  EXPECT_THAT(score({"krieg|komik"}), IsBadInput("'krieg' and almost all else in column x"));
  EXPECT_THAT(score({"war/comedy", "drama"}),
              IsBadInput("'war/comedy' in column x may be several"));
  EXPECT_OK(score({"war|western", "drama"}));
}

TEST_F(Spellings, AFileWithAlmostNoneOfAClosedSetIsRefusedUnlessTheUserSaysSo) {
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan(FileOf("country", {"Norway", "Sweden"})));
  const std::string codes = FileOf("country", {"NOR", "SWE"});
  EXPECT_THAT(ScanEval(codes, training),
              IsBadInput("line 2: 'NOR' and almost all else in column country is new to the model, "
                         "which knows 2 values such as 'norway'"));
  EXPECT_OK(ScanEval(codes, training, {.new_values = {"Country"}}));
  EXPECT_OK(ScanEval(FileOf("country", {"Norway", "Finland", "Denmark"}), training));
  EXPECT_OK(ScanEval("label,country\n1,Finland\n", training));

  ASSERT_OK_AND_ASSIGN(const Dataset more, Dataset::ScanToContinue({dir_.Write("more", codes)},
                                                                   training.encoding(), 1));
  EXPECT_OK(ScanEval(codes, more));
}

}  // namespace
}  // namespace tensorkeep::data
