#include <gtest/gtest.h>

#include "base/json.h"
#include "base/utf8.h"
#include "base/varint.h"

namespace tensorkeep::base {
namespace {

TEST(Varint, ReadsBackAtEveryLength) {
  for (int bits = 0; bits < 64; ++bits) {
    std::string text;
    AppendVarint(UINT64_MAX >> bits, text);
    std::string_view in = text;
    EXPECT_EQ(ConsumeVarint(in), UINT64_MAX >> bits);
    EXPECT_EQ(in, "");
  }
}

TEST(Varint, RefusesWhatIsCutShortOrTooLarge) {
  const auto read = [](std::string_view in) { return ConsumeVarint(in, /*limit=*/100); };
  EXPECT_EQ(read("\x64"), 100);
  EXPECT_EQ(read("\x65"), std::nullopt);
  EXPECT_EQ(read("\x81"), std::nullopt);
  EXPECT_EQ(read(std::string(9, '\x80') + '\x02'), std::nullopt);  // 2^64 would wrap to 0.
}

TEST(Utf8, CutsBetweenCharacters) {
  EXPECT_EQ(FirstCharacters("é€😀a", 3), "é€😀");
  EXPECT_EQ(FirstCharacters("\xff\xe2z", 2), "\xff\xe2");
  EXPECT_EQ(FirstCharacters("é", 5), "é");
}

TEST(Json, ReplacesBytesThatAreNotUtf8) {
  EXPECT_EQ(DumpJson({{"b", "é\xff"}, {"a", 1}}), "{\"b\":\"é\uFFFD\",\"a\":1}");
}

}  // namespace
}  // namespace tensorkeep::base
