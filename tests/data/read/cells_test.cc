#include "data/read/cells.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "data/infer/numbers.h"
#include "data/values/numbers.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::data {
namespace {

TEST(CellSplitter, PlainRecordsOfAnyLengthSplitLikeThoseWithBlanks) {
  std::mt19937_64 random(1);
  CellSplitter splitter;
  for (const char separator : {',', '\t', ';', '|'}) {
    for (std::vector<std::string> cells; cells.size() < 80;) {
      // The separator's neighbours are the likeliest to be taken for it.
      const auto letter =
          static_cast<char>(std::max<int>('#', separator - 1 + (2 * (random() % 2))));
      cells.emplace_back(random() % 5, letter);
      const std::string record = absl::StrJoin(cells, std::string(1, separator));
      for (const std::string& spelling : {record, " " + record}) {
        ASSERT_OK(splitter.Split(spelling, {&separator, 1}));
        EXPECT_TRUE(std::ranges::equal(splitter.cells(), cells)) << spelling;
      }
    }
  }
}

TEST(CellSplitter, SeparatorMayBeBeyondAscii) {
  CellSplitter splitter;
  ASSERT_OK(splitter.Split("x§y§§z", "§"));
  EXPECT_THAT(splitter.cells(), testing::ElementsAre("x", "y", "", "z"));
}

TEST(Cells, WholeNumbersOfAnyLengthReadAsTheNearestDouble) {
  for (std::string digits = "07"; digits.size() < 25; digits += '9') {
    EXPECT_EQ(ParseCellNumber(digits), std::stod(digits)) << digits;
  }
}

TEST(NumericCoding, BucketCountsTheBoundsUpToTheValue) {
  for (NumericCoding coding; coding.bounds.size() < 70;) {
    const size_t count = coding.bounds.size();
    EXPECT_EQ(coding.Bucket(-1), 0);
    for (size_t bound = 0; bound < count; ++bound) {
      EXPECT_EQ(coding.Bucket(coding.bounds[bound]), bound + 1);
      EXPECT_EQ(coding.Bucket(coding.bounds[bound] + 0.5), bound + 1);
    }
    coding.bounds.push_back(static_cast<double>(count));
  }
}

}  // namespace
}  // namespace tensorkeep::data
