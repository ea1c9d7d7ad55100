#include "base/text.h"

#include <gtest/gtest.h>

namespace tensorkeep::base {
namespace {

TEST(Text, KnowsUtf8) {
  for (const char* good : {"", "plain", "é€😀"}) EXPECT_TRUE(IsUtf8(good)) << good;
  for (const char* bad :
       {"\x80", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xc3z"}) {
    EXPECT_FALSE(IsUtf8(bad)) << Quote(bad);
  }
}

}  // namespace
}  // namespace tensorkeep::base
