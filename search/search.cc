#include "search/search.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "base/system.h"
#include "core/placement.h"
#include "core/search_query.h"
#include "search/screen.h"

namespace tensorkeep::search {
namespace {

constexpr float kLowestScore = -std::numeric_limits<float>::infinity();

// Each product is exact, and the order of the sum is fixed, so every CPU gives the same bits.
double Dot(const float* a, const float* b, size_t width) {
  constexpr size_t kLanes = 8;
  std::array<double, kLanes> sums = {};
  size_t i = 0;
  for (; i + kLanes <= width; i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += double{a[i + lane]} * b[i + lane];
  }
  for (; i < width; ++i) sums[0] += double{a[i]} * b[i];
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

// What all threads know of the query.
class Queries {
 public:
  Queries(const SearchQuery& query, size_t width)
      : query_(query), width_(width), scaled_(query.vectors), excluded_(query.excluded) {
    for (size_t at = 0; at < scaled_.size(); at += width) {
      const double length =
          lengths_.emplace_back(std::sqrt(Dot(&scaled_[at], &scaled_[at], width)));
      for (float& value : std::span(scaled_).subspan(at, length > 0 ? width : 0)) {
        value = static_cast<float>(value / length);
      }
    }
    std::span<int64_t> rest = excluded_;
    if (query.excluded_counts.empty()) std::ranges::sort(rest);
    for (const uint32_t count : query.excluded_counts) {
      std::ranges::sort(excluded_by_query_.emplace_back(rest.first(count)));
      rest = rest.subspan(count);
    }
  }

  size_t size() const { return lengths_.size(); }
  size_t k() const { return query_.k; }

  Screening Against(const float* rows, const float* const* scattered, size_t count) const {
    return {width_, rows, scattered, count, scaled_.data(), size(), cosine()};
  }

  bool Excludes(size_t query, int64_t id) const {
    return excluded_by_query_.empty() ? std::ranges::binary_search(excluded_, id)
                                      : std::ranges::binary_search(excluded_by_query_[query], id);
  }

  float Score(size_t query, const float* row) const {
    double score = Dot(&query_.vectors[query * width_], row, width_);
    if (cosine() && score != 0) score /= lengths_[query] * std::sqrt(Dot(row, row, width_));
    return std::isnan(score) ? kLowestScore : static_cast<float>(score) + 0.0F;  // Never -0.
  }

  // What the scaled query must score for its own score to be rounded to `score` or more.
  float BarFor(size_t query, float score) const {
    const float below = std::nextafter(score, kLowestScore);
    if (lengths_[query] == 0) return kLowestScore;
    return static_cast<float>(std::min<double>(below / (cosine() ? 1 : lengths_[query]), FLT_MAX));
  }

 private:
  bool cosine() const { return query_.similarity == Similarity::kCosine; }

  const SearchQuery& query_;
  const size_t width_;
  std::vector<float> scaled_;
  std::vector<double> lengths_;
  std::vector<int64_t> excluded_;  // Sorted, as a whole or for each query.
  std::vector<std::span<int64_t>> excluded_by_query_;
};

// The nearest of the rows that one thread has seen.
class Nearest {
 public:
  explicit Nearest(const Queries& queries)
      : queries_(queries), heaps_(queries.size()), bars_(queries.size(), kLowestScore) {}

  // The rows lie one after the other, or else are `scattered`.
  void Add(std::span<const int64_t> ids, const float* rows, const float* const* scattered) {
    static const std::array kLevels = TK_OF_EACH_CPU_LEVEL(kScreen);
    if (ids.empty()) return;
    Screening screening = queries_.Against(rows, scattered, ids.size());
    auto consider = [&](size_t query, size_t i) {
      Consider(query, ids[i], scattered != nullptr ? scattered[i] : rows + (i * screening.width));
    };
    screening.bars = bars_.data();
    screening.context = &consider;
    screening.consider = [](void* context, size_t query, size_t row) {
      (*static_cast<decltype(consider)*>(context))(query, row);
    };
    base::RunnableLevels<Screen>(kLevels).back()(screening);
  }

  const std::vector<Neighbour>& Of(size_t query) const { return heaps_[query]; }

 private:
  void Consider(size_t query, int64_t id, const float* row) {
    std::vector<Neighbour>& heap = heaps_[query];
    const Neighbour candidate = {id, queries_.Score(query, row)};
    const bool full = heap.size() == queries_.k();
    if ((full && !IsNearer(candidate, heap.front())) || queries_.Excludes(query, candidate.id)) {
      return;
    }
    if (full) {
      std::ranges::pop_heap(heap, IsNearer);
      heap.pop_back();
    }
    heap.push_back(candidate);
    std::ranges::push_heap(heap, IsNearer);
    if (heap.size() == queries_.k()) bars_[query] = queries_.BarFor(query, heap.front().score);
  }

  const Queries& queries_;
  std::vector<std::vector<Neighbour>> heaps_;  // The farthest is at the front.
  std::vector<float> bars_;
};

}  // namespace

float* Rows::Add(int64_t id, size_t width) {
  constexpr size_t kMostFloats = 1 << 16;
  if (weights.size() >= kMostFloats) flush(*this);
  ids.push_back(id);
  weights.resize(weights.size() + width);
  return &weights[weights.size() - width];
}

absl::StatusOr<std::vector<std::vector<Neighbour>>> Search(const SearchQuery& query, size_t width,
                                                           RowSource source, bool parallel) {
  constexpr size_t kMostNeighboursHeld = 8 * kMaxSearchSize;
  constexpr size_t kMostQueriesInPlace = 2;
  const Queries queries(query, width);
  std::vector<std::vector<Neighbour>> neighbours(queries.size());
  if (neighbours.empty()) return neighbours;
  const size_t most_threads = kMostNeighboursHeld / (queries.size() * queries.k());
  std::vector<Nearest> threads(
      parallel ? std::min<size_t>(base::UsableCpuCount(), most_threads) : 1, Nearest(queries));
  std::vector<absl::Status> outcomes(threads.size());
  std::atomic<int32_t> next = 0;
  base::ParallelFor(threads.size(), 1, [&](size_t thread, size_t) {
    Nearest& nearest = threads[thread];
    Rows room;
    room.flush = [&](Rows& rows) {
      nearest.Add(rows.ids, rows.weights.data(), nullptr);
      rows.ids.clear();
      rows.weights.clear();
    };
    if (queries.size() <= kMostQueriesInPlace) {
      room.in_place = [&](auto ids, auto rows) { nearest.Add(ids, nullptr, rows.data()); };
    }
    for (int32_t partition = next++; partition < kPartitionCount; partition = next++) {
      const absl::StatusOr<const Rows*> rows = source(partition, room);
      if (!rows.ok()) {
        outcomes[thread] = rows.status();
        next = kPartitionCount;
      } else {
        nearest.Add((*rows)->ids, (*rows)->weights.data(), nullptr);
      }
    }
  });
  for (const absl::Status& outcome : outcomes) TK_RETURN_IF_ERROR(outcome);
  for (size_t i = 0; i < neighbours.size(); ++i) {
    for (const Nearest& nearest : threads) {
      neighbours[i].insert(neighbours[i].end(), nearest.Of(i).begin(), nearest.Of(i).end());
    }
    KeepNearest(neighbours[i], queries.k());
  }
  return neighbours;
}

}  // namespace tensorkeep::search
