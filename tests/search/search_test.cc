#include "search/search.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>

#include "core/placement.h"
#include "core/search_query.h"
#include "search/screen.h"

namespace tensorkeep::search {
namespace {

using Floats = std::vector<float>;

Floats Normal(size_t count, float scale, std::mt19937& random) {
  Floats values(count);
  for (float& value : values) value = scale * std::normal_distribution<float>()(random);
  return values;
}

double Product(const float* a, const float* b, size_t width) {
  long double sum = 0;
  for (size_t i = 0; i < width; ++i) sum += static_cast<long double>(a[i]) * b[i];
  return static_cast<double>(sum);
}

double ExactScore(const float* query, const float* row, size_t width, bool cosine) {
  const double product = Product(query, row, width);
  if (!cosine || product == 0) return product;
  return product / std::sqrt(Product(query, query, width) * Product(row, row, width));
}

// Each bar is one row's exact score, so any rounding that the screen forgets would lose that row.
void CheckScreen(Screen screen, size_t width, size_t query_count, bool cosine, bool scattered) {
  constexpr size_t kRows = 401;
  std::mt19937 random(width);
  const Floats rows = Normal(kRows * width, 100, random);
  Floats queries = Normal(query_count * width, 1, random);
  Floats bars;
  for (size_t q = 0; q < query_count; ++q) {
    const std::span<float> query = std::span(queries).subspan(q * width, width);
    const double length = std::sqrt(Product(query.data(), query.data(), width));
    for (float& value : query) value = static_cast<float>(value / length);
    const float* const row = &rows[(kRows - 1 - q) * width];
    bars.push_back(
        std::nextafter(static_cast<float>(ExactScore(query.data(), row, width, cosine)), -1e9F));
  }
  std::vector<int> passes(query_count * kRows);
  std::vector<const float*> places;
  for (size_t at = 0; at < rows.size(); at += width) places.push_back(&rows[at]);
  screen({width, rows.data(), scattered ? places.data() : nullptr, kRows, queries.data(),
          query_count, cosine, bars.data(),
          [](void* counts, size_t q, size_t r) { ++static_cast<int*>(counts)[(q * kRows) + r]; },
          passes.data()});
  for (size_t i = 0; i < passes.size(); ++i) {
    const size_t q = i / kRows;
    const double above =
        ExactScore(&queries[q * width], &rows[i % kRows * width], width, cosine) - bars[q];
    if (above < 0 && above > (cosine ? -1e-3 : -1)) continue;  // It may go either way.
    ASSERT_EQ(passes[i], above >= 0 ? 1 : 0) << "query " << q << ", row " << i % kRows;
  }
}

TEST(Screen, PassesWhatReachesTheBarAndLittleElseAtEachCpuLevel) {
  const std::array levels = TK_OF_EACH_CPU_LEVEL(kScreen);
  for (const Screen& screen : base::RunnableLevels<Screen>(levels)) {
    for (const size_t width : {1, 3, 16, 33, 64}) {
      for (const size_t queries : {1, 5, 259}) {
        SCOPED_TRACE(testing::Message() << "level " << &screen - levels.data() << ", width "
                                        << width << ", " << queries << " queries");
        for (const bool cosine : {false, true}) {
          CheckScreen(screen, width, queries, cosine, /*scattered=*/false);
          CheckScreen(screen, width, queries, cosine, /*scattered=*/true);
        }
      }
    }
  }
}

// Row i has the id i. The odd partitions are searched in place.
std::vector<Neighbour> Found(const SearchQuery& query, const Floats& weights, size_t partitions) {
  const size_t width = query.vectors.size();
  const auto source = [&](int32_t partition, Rows& rows) -> absl::StatusOr<const Rows*> {
    rows.ids.clear();
    rows.weights.clear();
    for (size_t id = weights.size() / width; id-- > 0;) {
      if (id % partitions != static_cast<size_t>(partition)) continue;
      const float* const row = &weights[id * width];
      if (partition % 2 == 1) {
        rows.in_place(std::array{static_cast<int64_t>(id)}, std::array{row});
        continue;
      }
      rows.ids.push_back(static_cast<int64_t>(id));
      rows.weights.insert(rows.weights.end(), row, row + width);
    }
    return &rows;
  };
  return Search(query, width, source, /*parallel=*/partitions > 1).value().at(0);
}

TEST(Search, IsExactWhereSinglePrecisionOverflowsUnderflowsOrCannotTellRowsApart) {
  constexpr size_t kWidth = 20;
  constexpr int64_t kRows = 900;
  std::mt19937 random(0);
  for (const float row_scale : {1e-42F, 1e-24F, 1.0F, 1e24F, 1e37F}) {
    const Floats centre = Normal(kWidth, row_scale, random);
    Floats weights = Normal(kRows * kWidth, 1e-6F, random);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = centre[i % kWidth] * (1 + weights[i]);
    for (const float query_scale : {1e-30F, 1.0F, 1e30F}) {
      for (const Similarity similarity : {Similarity::kInnerProduct, Similarity::kCosine}) {
        const SearchQuery query = {Normal(kWidth, query_scale, random), 7, similarity};
        std::vector<Neighbour> expected;
        for (int64_t id = 0; id < kRows; ++id) {
          const double score = ExactScore(query.vectors.data(), &weights[id * kWidth], kWidth,
                                          similarity == Similarity::kCosine);
          expected.push_back({id, static_cast<float>(score)});
        }
        KeepNearest(expected, query.k);
        EXPECT_EQ(Found(query, weights, 1), expected) << row_scale << ", " << query_scale;
        EXPECT_EQ(Found(query, weights, 61), expected) << row_scale << ", " << query_scale;
      }
    }
  }
}

TEST(Search, PutsARowWithNanLast) {
  const std::vector<Neighbour> expected = {{2, 1}, {0, -1}, {1, -INFINITY}};
  EXPECT_EQ(Found({{1}, 3}, {-1, NAN, 1}, 1), expected);
  EXPECT_EQ(Found({{1}, 3}, {-1, NAN, 1}, 2), expected);
  EXPECT_EQ(Found({{1}, 1}, {5, NAN, 1}, 1), std::vector<Neighbour>({{0, 5}}));
}

TEST(Search, EndsWithItsSourcesError) {
  const auto source = [](int32_t partition, Rows& rows) -> absl::StatusOr<const Rows*> {
    if (partition == kPartitionCount / 2) return absl::DataLossError("damaged");
    return &rows;
  };
  EXPECT_EQ(Search({{1}}, 1, source, /*parallel=*/true).status(), absl::DataLossError("damaged"));
}

}  // namespace
}  // namespace tensorkeep::search
