#include "base/bytes.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "tests/support/fragments.h"

namespace tensorkeep::base {
namespace {

TEST(Bytes, RowsAreFoundHoweverThePiecesFall) {
  std::vector<float> values(300);
  std::iota(values.begin(), values.end(), 0.0F);
  for (uint64_t seed = 0; seed < 50; ++seed) {
    std::mt19937_64 random(seed);
    const Bytes bytes = Fragmented(Bytes::Own(values), random, 1 + (seed * 3));
    ASSERT_EQ(bytes.ToVector<float>(), values) << "seed " << seed;
    ASSERT_THAT(bytes.Slice(40, 8).ToVector<float>(), testing::ElementsAre(10, 11))
        << "seed " << seed;
    RowPointers pointers;
    const auto rows = pointers.Find(bytes, 3 * sizeof(float), 7, 93);
    for (size_t i = 0; i < rows.size(); ++i) {
      ASSERT_EQ(Bytes({rows[i], 3 * sizeof(float)}, nullptr).ToVector<float>(),
                std::vector(&values[(7 + i) * 3], &values[(7 + i) * 3] + 3))
          << seed;
    }
  }
}

}  // namespace
}  // namespace tensorkeep::base
