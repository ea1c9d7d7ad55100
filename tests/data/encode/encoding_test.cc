#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "data/infer/numbers.h"
#include "data/synthetic.h"
#include "tests/data/data_test.h"

namespace tensorkeep::data {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;

// The test AUC of logistic regression after one epoch of Adagrad.
double LogisticAuc(const Records& train, const Records& test) {
  struct Weight {
    double value = 0;
    double squares = 1;
  };
  std::unordered_map<int64_t, Weight> weights;
  const auto score = [&](const Record& record) {
    double sum = 0;
    for (size_t i = 0; i < record.ids.size(); ++i)
      sum += weights[record.ids[i]].value * record.values[i];
    return sum;
  };
  for (const Record& record : train) {
    const double error = 1 / (1 + std::exp(-score(record))) - record.label;
    for (size_t i = 0; i < record.ids.size(); ++i) {
      Weight& weight = weights[record.ids[i]];
      const double gradient = error * record.values[i];
      weight.squares += gradient * gradient;
      weight.value -= 0.2 * gradient / std::sqrt(weight.squares);
    }
  }
  std::vector<std::pair<double, bool>> ranked;
  for (const Record& record : test) ranked.emplace_back(score(record), record.label == 0);
  std::ranges::sort(ranked);  // A tie counts against the model.
  double negatives = 0;
  double ordered_pairs = 0;
  for (const auto& [unused, is_negative] : ranked) {
    negatives += is_negative ? 1 : 0;
    ordered_pairs += is_negative ? 0 : negatives;
  }
  return ordered_pairs / (negatives * (static_cast<double>(test.size()) - negatives));
}

using Encodings = DataTest;

constexpr char kVersion1[] =
    R"({"columns":[{"name":"label","role":"label"},{"name":"city","role":"categorical",)"
    R"("spellings":[[1,18446744073709551615]]},)"
    R"({"bounds":[1.0,5.0],"name":"price","role":"numeric","scaling":[2.0,4.0]}],)"
    R"("field_count":2,"format":"CSV","has_header":true,)"
    R"("label":{"negative":"ham","positive":"spam","positive_share":0.25},)"
    R"("mean_features_per_record":3.0,"scalings":[],"version":1})";

TEST_F(Encodings, AStoredEncodingKeepsItsIds) {
  ASSERT_OK_AND_ASSIGN(const Encoding encoding, Encoding::Parse(kVersion1));
  EXPECT_THAT(encoding.Serialize(), HasSubstr(R"("version":1)"));
  EXPECT_THAT(Read(Dataset::ScanWith({dir_.Write("f", "spam,Oslo,4\nham,,\n")}, encoding, 2)),
              ElementsAre(Record{1,
                                 {-8376567282341728853, -8730512010378760701, -1586005623519383010},
                                 {1, 1, 0.5},
                                 {0, 1, 1}},
                          Record{0, {-6411193824288604561, 6791897765849424158}, {1, 1}, {0, 1}}));
}

TEST_F(Encodings, Version1KeepsItsOwnSpellings) {
  ASSERT_OK_AND_ASSIGN(const Encoding encoding, Encoding::Parse(kVersion1));
  const auto id_of = [&](const std::string& city) {
    const std::string path = dir_.Write("f", "label,city,price\nspam," + city + ",4\n");
    return Read(Dataset::ScanWith({path}, encoding, 2)).at(0).ids.at(0);
  };
  EXPECT_EQ(id_of("7.0"), id_of("7"));
  EXPECT_EQ(id_of("TRUE"), id_of("true"));
  for (const auto& [one, other] :
       {std::pair("Oslo", "oslo"), {"07", "7"}, {"7.000", "7"}, {"—", ""}}) {
    EXPECT_NE(id_of(one), id_of(other)) << one;
  }
}

constexpr char kVersion2[] =
    R"({"columns":[{"name":"label","role":"label"},{"name":"w","role":"weight"},)"
    R"({"closed_set":[1,18446744073709551615],"example":"oslo","name":"city","role":"categorical"},)"
    R"({"name":"later","role":"empty so far"},{"keeps_case":true,"name":"id","role":"categorical"},)"
    R"({"bounds":[1.0],"is_flag":true,"name":"new","role":"numeric"},{"name":"at","role":"time"},)"
    R"({"name":"tags","role":"multi-valued","splits_at_spaces":true}],)"
    R"("field_count":6,"format":"CSV","has_header":true,)"
    R"("label":{"negative":"0","positive":"1","positive_share":0.25},)"
    R"("mean_features_per_record":6.0,"scalings":[],"version":2})";

TEST_F(Encodings, Version2KeepsItsIds) {
  ASSERT_OK_AND_ASSIGN(const Encoding encoding, Encoding::Parse(kVersion2));
  EXPECT_EQ(encoding.Serialize(), kVersion2);
  const std::string path = dir_.Write(
      "f", "label,w,city,later,id,new,at,tags\n1,2,ZÜRICH,x,aB3,yes,2024-03-04 09:30,a 007 B c\n");
  EXPECT_THAT(Read(Dataset::ScanWith({path}, encoding, 2)),
              ElementsAre(Record{1,
                                 {4097814024522848178, 1259733449765206670, -4853751240852647795,
                                  -6394308943642200469, 2437112164605869005, 2803869558624340339,
                                  5481739820308723579, -467119031780750464, -1517284190117439174,
                                  610909866708128419, -1695468272858679858},
                                 {1, 1, 1, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5},
                                 {0, 2, 3, 4, 4, 4, 4, 5, 5, 5, 5}}));
}

TEST_F(Encodings, ThePositiveLabelMayBeNamed) {
  const char* const text = "label,x\nyes,1\nno,2\n";
  EXPECT_EQ(Read(Scan(text, {.positive = "No"})).at(1).label, 1);
  EXPECT_EQ(Read(Scan(text, {.positive = "0"})).at(1).label, 1);
  EXPECT_EQ(Read(Scan("2 1:1\n1 1:1\n", {.positive = "1.0"})).at(1).label, 1);
  EXPECT_THAT(Scan(text, {.positive = "maybe"}), IsBadInput("the labels are 'yes' and 'no'"));
  EXPECT_THAT(Scan(text, {.objective = Objective::kRegression, .positive = "1"}),
              IsBadInput("drop --positive"));
}

TEST_F(Encodings, ADamagedOrNewerEncodingIsRefused) {
  const auto parse = [](const char* from, const char* to) {
    return Encoding::Parse(absl::StrReplaceAll(kVersion1, {{from, to}}));
  };
  EXPECT_THAT(parse("\"version\":1", "\"version\":3"), IsBadInput("has version 3"));
  EXPECT_THAT(parse("\"field_count\":2", "\"field_count\":1"), IsBadInput("damaged"));
  for (const char* number : {"1e21", "2.5", "-2", "4294967298"}) {
    EXPECT_THAT(parse(":2,", absl::StrCat(":", number, ",").c_str()), IsBadInput("whole number"));
  }
  EXPECT_THAT(parse("categorical", "other"), IsBadInput("damaged"));
  EXPECT_THAT(parse("4.0]", "0.0]"), IsBadInput("damaged"));
  EXPECT_THAT(parse("CSV", "XML"), IsBadInput("damaged"));
  for (size_t size = 0; size + 1 < sizeof(kVersion1); ++size) {
    EXPECT_THAT(Encoding::Parse({kVersion1, size}), IsBadInput("damaged"));
  }
}

TEST_F(Encodings, TheSameTextInTwoColumnsIsTwoFeatures) {
  const Record record = Read(Scan("label,from,to\n1,Oslo,Oslo\n")).at(0);
  EXPECT_NE(record.ids.at(0), record.ids.at(1));
}

TEST_F(Encodings, ThePositiveClassIsSensibleInEitherOrder) {
  const std::pair<std::string, std::string> pairs[] = {
      {"no", "yes"},   {"false", "true"}, {"<=50k", ">50k"},  {"1", "2"},     {"9", "10"},
      {"ham", "spam"}, {"view", "click"}, {"unpaid", "paid"}, {"cat", "dog"}, {"-", "+"}};
  for (const auto& [negative, positive] : pairs) {
    for (const auto& rows : {negative + ",1\n" + positive, positive + ",1\n" + negative}) {
      ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan("label,x\n" + rows + ",2\n"));
      EXPECT_THAT(dataset.encoding().Describe(), Contains(HasSubstr(positive + "' is positive")));
    }
  }
}

TEST_F(Encodings, RegressionLabelsAreStandardized) {
  const DataOptions options{.objective = Objective::kRegression};
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan("1000 1:1\n3000 2:1\n", options));
  EXPECT_EQ(dataset.encoding().label_mean(), 2000);
  EXPECT_EQ(dataset.encoding().label_scale(), 1000);
  EXPECT_EQ(Read(ScanEval("2500 1:1\n", dataset)).at(0).label, 0.5);
  EXPECT_EQ(Read(Scan("5 1:1\n5 2:1\n", options)).at(0).label, 0);
  EXPECT_THAT(Scan("y,x\n1,1\nhigh,2\n", options), IsBadInput("line 3: the label 'high'"));
}

TEST_F(Encodings, LibsvmQuantitiesAreScaledAndOnesAreKept) {
  std::string text;
  for (int i = 1; i <= 100; ++i) {
    absl::StrAppend(&text, i % 2, " 1:1 2:", i, "e9 3:", i, "e-9 4:", 2000 + i, "\n");
  }
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Scan(text));
  const auto near = FloatNear(1.72F, 0.01F);
  EXPECT_THAT(Read(dataset).back().values, ElementsAre(1, near, near, near));
  EXPECT_THAT(Read(ScanEval("1 2:1e99 5:-1e99\n", dataset)).at(0).values, Each(FloatNear(0, 25)));
}

TEST(NumericProfileTest, AMostlyZeroColumnKeepsBucketsForItsOtherValues) {
  NumericProfile profile;
  for (int i = 0; i < 20'000; ++i) profile.Add(i % 20 == 0 ? i + 1 : 0);
  const NumericCoding coding = profile.Finish();
  EXPECT_NE(coding.Bucket(0), coding.Bucket(1));
  EXPECT_GE(coding.bounds.size(), 30);
}

TEST(NumericProfileTest, BucketsOfManyValuesAreEvenAndIgnoreTheOrder) {
  constexpr int kCount = 20'000;
  constexpr double kTimestamp = -1.7e9;
  NumericProfile rising;
  NumericProfile falling;
  for (int i = 0; i < kCount; ++i) {
    rising.Add(kTimestamp + i);
    falling.Add(kTimestamp + kCount - 1 - i);
  }
  const NumericCoding coding = rising.Finish();
  EXPECT_EQ(coding.bounds, falling.Finish().bounds);
  std::vector<int> sizes(coding.bounds.size() + 1);
  for (int i = 0; i < kCount; ++i) ++sizes[coding.Bucket(kTimestamp + i)];
  EXPECT_THAT(sizes, Each(testing::Lt(kCount / 30)));
}

TEST_F(Encodings, TheAdultFilesTrainWellAsTheyAre) {
  const auto train_path = RealDataFile("adult.data");
  const auto test_path = RealDataFile("adult.test");
  if (!train_path || !test_path) GTEST_SKIP() << "no Adult data";
  ASSERT_OK_AND_ASSIGN(const auto train,
                       Dataset::ScanTraining({*train_path}, {.label = "15"}, 256));
  ASSERT_OK_AND_ASSIGN(const auto test, Dataset::ScanWith({*test_path}, train.encoding(), 256));
  EXPECT_EQ(train.records(), 32561);
  EXPECT_EQ(test.records(), 16281);
  EXPECT_GT(LogisticAuc(Read(train, 1), Read(test)), 0.915);
}

TEST_F(Encodings, SyntheticClicksFollowTheSeedAndHaveASignal) {
  const auto generate = [&](uint64_t seed, uint64_t records) -> absl::StatusOr<Dataset> {
    TK_ASSIGN_OR_RETURN(const SyntheticFiles files,
                        WriteSyntheticClicks(dir_.path() / "new", {records, 2000, seed}));
    return Dataset::ScanTraining({files.train}, {}, 256);
  };
  const Records first = Read(generate(1, 50));
  EXPECT_EQ(Read(generate(1, 50)), first);
  EXPECT_NE(Read(generate(2, 50)), first);

  ASSERT_OK_AND_ASSIGN(const Dataset train, generate(1, 8000));
  const auto test = Dataset::ScanWith({dir_.path() / "new/test.csv"}, train.encoding(), 256);
  EXPECT_GT(LogisticAuc(Read(train), Read(test)), 0.68);
}

}  // namespace
}  // namespace tensorkeep::data
