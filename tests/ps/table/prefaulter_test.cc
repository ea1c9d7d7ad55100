#include "ps/table/prefaulter.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>

#include "ps/table/row_slabs.h"
#include "tests/support/process.h"

namespace tensorkeep::ps {
namespace {

bool IsResident(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  const char* const page = byte - (reinterpret_cast<uintptr_t>(byte) % getpagesize());
  unsigned char state = 0;
  return mincore(const_cast<char*>(page), 1, &state) == 0 && (state & 1) != 0;
}

TEST(Prefaulter, MakesOnlyItsRangeResident) {
  constexpr size_t kQuarter = 256 << 10;
  const auto pages = std::make_shared<Pages>(4 * kQuarter);
  Prefaulter prefaulter;
  prefaulter.Add(pages, kQuarter, 2 * kQuarter);
  ASSERT_TRUE(Eventually([&] { return IsResident(pages->data() + (2 * kQuarter) - 1); }));
  EXPECT_TRUE(IsResident(pages->data() + kQuarter));
  EXPECT_FALSE(IsResident(pages->data()));
  EXPECT_FALSE(IsResident(pages->data() + (3 * kQuarter)));
}

TEST(Prefaulter, UndoesNoWriteThatIsMadeMeanwhile) {
  constexpr size_t kSize = 8 * kHugePageBytes;
  const auto pages = std::make_shared<Pages>(kSize);
  const std::span<std::byte> bytes(pages->data(), kSize);
  {
    Prefaulter prefaulter;
    for (int pass = 0; pass < 20; ++pass) prefaulter.Add(pages, 0, kSize);
    std::ranges::fill(bytes, std::byte{1});
  }
  pages->Populate(0, kSize);
  EXPECT_EQ(std::ranges::count(bytes, std::byte{1}), kSize);
}

TEST(Prefaulter, PassesOverPagesThatHaveGone) {
  Prefaulter prefaulter;
  for (int i = 0; i < 100; ++i) prefaulter.Add(std::make_shared<Pages>(1 << 20), 0, 1 << 20);
  const auto last = std::make_shared<Pages>(1);
  prefaulter.Add(last, 0, 1);
  EXPECT_TRUE(Eventually([&] { return IsResident(last->data()); }));
}

TEST(Prefaulter, ReachesTheRowsOfTheNextMappingBeforeTheyAreWritten) {
  constexpr size_t kRowFloats = 32;
  constexpr size_t kRowsInMapping = kHugePageBytes / (kRowFloats * sizeof(float));
  Prefaulter prefaulter;
  RowSlabs slabs(kRowFloats);
  for (size_t row = 0; row < kRowsInMapping; ++row) slabs.Allocate();
  slabs.PrefaultAhead(prefaulter);
  const float* const next = slabs[slabs.Allocate()];
  EXPECT_TRUE(Eventually([&] { return IsResident(next); }));
}

}  // namespace
}  // namespace tensorkeep::ps
