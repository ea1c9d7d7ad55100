#include <absl/strings/str_cat.h>

#include <utility>

#include "tests/data/data_test.h"

namespace tensorkeep::data {
namespace {

using Respellings = DataTest;

TEST_F(Respellings, StayApartAndGetOneWarning) {
  const std::pair<std::string, std::string> pairs[] = {{"Oslo", "OSLO"},
                                                       {"Oslo", "Oslo."},
                                                       {"Oslo", "\uff2fslo"},
                                                       {"Z\u00fcrich", "Zu\u0308rich"},
                                                       {"Z\u00fcrich", "Z\xdcRICH"}};
  for (const auto& [first, second] : pairs) {
    ASSERT_OK_AND_ASSIGN(const Dataset data, Scan(absl::StrCat("label,city\n1,", first, "\n0,",
                                                               second, "\n0,", second)));
    EXPECT_THAT(data.warnings(),
                testing::ElementsAre(testing::ContainsRegex("line 3: '.*' in column city differs")))
        << second;
    const Records records = Read(data);
    EXPECT_NE(records.at(0).ids, records.at(1).ids);
  }
}

TEST_F(Respellings, AreFoundWithAStoredEncodingAndInEveryFile) {
  ASSERT_OK_AND_ASSIGN(const Dataset training, Scan("label,city\n1,Oslo\n0,Rome\n"));
  ASSERT_OK_AND_ASSIGN(const Encoding stored, Encoding::Parse(training.encoding().Serialize()));
  std::string alike = "label,city\n";
  for (int i = 0; i < 5000; ++i) alike += "1,Oslo\n";
  ASSERT_OK_AND_ASSIGN(
      const Dataset data,
      Dataset::ScanWith({dir_.Write("a", alike), dir_.Write("b", "LABEL,CITY\n1,LIMA\n0,ROME\n")},
                        stored, kBatchSize));
  EXPECT_THAT(data.warnings(), testing::ElementsAre(testing::HasSubstr("b, line 3: 'ROME'")));
}

TEST_F(Respellings, DoNotIncludeWhatIsReadAlike) {
  ASSERT_OK_AND_ASSIGN(const Dataset data, Scan("label,city,flag,size\n"
                                                "yes,Z\u00fcrich,true,1e5\n"
                                                "NO,Z\xfcrich,TRUE,1E5\n"
                                                "no,Zurich,NA,2\n"
                                                "no,Rome,na,3\n"));
  EXPECT_THAT(data.warnings(), testing::IsEmpty());
}

}  // namespace
}  // namespace tensorkeep::data
