#include <absl/strings/str_cat.h>

#include <string>
#include <utility>

#include "tests/data/data_test.h"

namespace tensorkeep::data {
namespace {

class Roles : public DataTest {
 protected:
  // What the encoding says of a column with these two cells in turn.
  std::string RoleOf(const std::string& name, const std::string& one, const std::string& other,
                     const DataOptions& options = {}) {
    std::string text = "label\t" + name + "\n";
    for (int i = 0; i < 12; ++i)
      absl::StrAppend(&text, i / 6, "\t", i % 2 == 0 ? one : other, "\n");
    const absl::StatusOr<Dataset> data = Scan(text, options);
    if (!data.ok()) return std::string(data.status().message());
    const std::string line = data->encoding().Describe().at(1);
    return line.substr(0, line.find(':'));
  }
};

TEST_F(Roles, IdsAreCategoriesUnderAnyUsualName) {
  for (const char* name :
       {"user_idx", "visitorid", "user_id:token", "genre:token", "ItemID", "id_client", "store",
        "country_code", "movieIdx", "aid", "item_id_x", "movieId.1", "customer_number"}) {
    EXPECT_EQ(RoleOf(name, "17", "240"), "categorical") << name;
  }
  for (const char* name : {"paid", "bid", "amount_prepaid", "rating:float", "time", "age"}) {
    EXPECT_EQ(RoleOf(name, "17", "240"), "numeric") << name;
  }
  EXPECT_EQ(RoleOf("body_mass_index", "17.5", "24"), "numeric");
  EXPECT_EQ(RoleOf("user_idx", "17", "240", {.numeric = {"user_idx"}}), "numeric");
}

TEST_F(Roles, UnnamedColumnsThatCountThingsOffAreIds) {
  std::string text;
  for (int i = 0; i < 1200; ++i)
    absl::StrAppend(&text, 1 + (i % 600), "::", 7 * i, "::", i % 2, "\n");
  ASSERT_OK_AND_ASSIGN(const Dataset data, Scan(text, {.label = "3"}));
  EXPECT_THAT(data.encoding().Describe(),
              testing::IsSupersetOf({testing::MatchesRegex("categorical: .*1"),
                                     testing::MatchesRegex("numeric: .*2")}));
}

TEST_F(Roles, TimesAreToldFromWhatLooksLikeThem) {
  EXPECT_EQ(RoleOf("x", "978300760", "1046454590"), "time");
  EXPECT_EQ(RoleOf("x", "09:30", "21:15:07"), "time");
  EXPECT_EQ(RoleOf("hour", "14102100", "14103023"), "time");
  EXPECT_EQ(RoleOf("last_seen", "0", "1046454590"), "time");
  EXPECT_EQ(RoleOf("salary", "45355", "45376"), "numeric");
  EXPECT_EQ(RoleOf("version", "1.2.10", "3.11.20"), "categorical");
  EXPECT_EQ(RoleOf("month", "March", "May"), "categorical");
}

TEST_F(Roles, ATimeSharesAFeatureWithThoseOfItsHourOrWeekday) {
  const Records records =
      Read(Scan("label,at\n1,2024-03-04 09:30\n0,2025-05-06 09:10\n"
                "1,2026-01-05 18:00\n0,2027-07-07 23:00\n"));
  ASSERT_EQ(records.size(), 4);
  const auto shared = [&](size_t other) {
    return std::ranges::count_if(
        records[0].ids, [&](int64_t id) { return std::ranges::count(records[other].ids, id) > 0; });
  };
  EXPECT_EQ(shared(1), 1);
  EXPECT_EQ(shared(2), 1);
  EXPECT_EQ(shared(3), 0);
}

TEST_F(Roles, ListsAreToldFromPhrases) {
  for (const char* list : {"t1|t2|t3", "a,b", "a; b; c", "['a', 'b']", "[1 2]", "12 45 7", "3|4"}) {
    EXPECT_EQ(RoleOf("x", list, "7"), "multi-valued") << list;
  }
  for (const char* phrase : {"Paris, France", "New York", "iPhone 12", "59.9,10.7"}) {
    EXPECT_EQ(RoleOf("x", phrase, "other"), "categorical") << phrase;
  }
  for (const char* list : {"101,117,123", "101 117 123", "12,57", "action, comedy"}) {
    EXPECT_EQ(RoleOf("hist_item_id", list, "43"), "multi-valued") << list;
  }
  EXPECT_EQ(RoleOf("x", "a|b", "c", {.categorical = {"x"}}), "categorical");
  EXPECT_THAT(RoleOf("x", "[0.1, 0.2, 0.3]", "[0.5, 0.5, 0.5]"), testing::HasSubstr("--ignore x"));
}

TEST_F(Roles, AListHasAFeatureForEachItemHoweverItIsWritten) {
  const auto file = [](const std::string& two, const std::string& none) {
    return "label\ttags\n1\t" + two + "\n0\tb\n1\t" + none + "\n";
  };
  const DataOptions options = {.multi_valued = {"tags"}};
  const Records expected = Read(Scan(file("a|b", ""), options));
  ASSERT_EQ(expected.size(), 3);
  EXPECT_THAT(expected[0].ids, testing::ElementsAre(testing::_, expected[1].ids.at(0)));
  EXPECT_THAT(expected[0].values, testing::Each(testing::FloatNear(0.707F, 0.001F)));
  for (const char* two : {"a b", "A, B", "a;b;", "['a', 'b']", "[\"a\",\"b\"]", "{a,b}",
                          "['a' 'b']", "('a', 'b')", "c(\"a\", \"b\")"}) {
    EXPECT_EQ(Read(Scan(file(two, "[]"), options)), expected) << two;
    EXPECT_EQ(Read(ScanEval(file(two, ""), Scan(file("a|b", ""), options).value())), expected)
        << two;
  }
  EXPECT_EQ(Read(Scan(file("['Science Fiction' 'b']", ""), options)),
            Read(Scan(file("Science Fiction|b", ""), options)));
  EXPECT_EQ(Read(Scan("label\tx\n1\t['A b' 'c']\n0\t['A b']\n")).at(0).ids.size(), 2);
  EXPECT_EQ(Read(Scan("label\ttitle:token_seq\n1\tRed Violin, The\n0\tUp\n")).at(0).ids.size(), 3);
  EXPECT_EQ(Read(Scan(file("Science Fiction|b", ""), options)).at(0).ids.size(), 2);
}

TEST_F(Roles, AWeightIsNoFeatureAndHasAMeanOfOne) {
  const Records named = Read(Scan("label,x,sample_weight\n1,a,30\n0,b,10\n"));
  ASSERT_EQ(named.size(), 2);
  EXPECT_EQ(named[0].ids.size(), 1);
  EXPECT_EQ(named[0].weight, 1.5);
  EXPECT_EQ(named[1].weight, 0.5);
  EXPECT_EQ(Read(Scan("label,x,n\n1,a,3\n0,b,1\n", {.weight = "n"})), named);
}

TEST_F(Roles, BadWeightsAreRefused) {
  for (const std::string weight : {"", "-1", "heavy", "inf"}) {
    EXPECT_THAT(Scan("label,x,sample_weight\n1,a,1\n0,b," + weight + "\n"),
                IsBadInput("line 3: the weight"));
  }
  EXPECT_THAT(Scan("label,x,sample_weight\n1,a,0\n0,b,0\n"), IsBadInput("every weight is 0"));
}

TEST_F(Roles, OnlyTrainingNeedsTheWeights) {
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan("label,x,sample_weight\n1,a,3\n0,b,1\n"));
  const std::string path = dir_.Write("plain", "label,x\n1,a\n0,b\n");
  ASSERT_OK_AND_ASSIGN(const Dataset plain, Dataset::ScanWith({path}, training.encoding(), 1));
  EXPECT_EQ(Read(plain).at(0).weight, 1);
  EXPECT_THAT(plain.Describe(), testing::HasSubstr("unweighted"));
  EXPECT_OK(Dataset::ScanToPredict({path}, training.encoding(), 1));
  EXPECT_THAT(Dataset::ScanToContinue({path}, training.encoding(), 1), IsBadInput("weights"));
}

TEST_F(Roles, AColumnThatMayBeAWeightForEachClassIsAskedAbout) {
  std::string text = "label,weight\n";
  for (int i = 0; i < 20; ++i) absl::StrAppend(&text, i % 2, ",", i % 2 == 0 ? 1 : 9, "\n");
  EXPECT_THAT(Scan(text), IsBadInput("pass --weight weight"));
  EXPECT_OK(Scan(text, {.numeric = {"weight"}}));
  EXPECT_EQ(RoleOf("weight", "70", "82"), "numeric");
}

TEST_F(Roles, AColumnThatWasEmptyIsUsedOnceItHasValues) {
  ASSERT_OK_AND_ASSIGN(const Dataset monday, Scan("label,city,device\n1,,phone\n0,,tablet\n"));
  const Records before = Read(monday);
  const std::string path = dir_.Write("tuesday", "label,city,device\n1,Oslo,phone\n0,Bern,phone\n");
  ASSERT_OK_AND_ASSIGN(const Dataset tuesday,
                       Dataset::ScanToContinue({path}, monday.encoding(), 1));
  const Records after = Read(tuesday);
  EXPECT_EQ(tuesday.encoding().field_count(), monday.encoding().field_count());
  EXPECT_NE(after.at(0).ids, after.at(1).ids);
  EXPECT_THAT(after.at(0).ids, testing::ElementsAre(testing::_, before.at(0).ids.at(0)));

  ASSERT_OK_AND_ASSIGN(const Dataset again, Dataset::ScanToContinue({path}, tuesday.encoding(), 1));
  EXPECT_EQ(again.encoding().Serialize(), tuesday.encoding().Serialize());
}

}  // namespace
}  // namespace tensorkeep::data
