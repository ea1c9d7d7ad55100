// Compiled once for each CPU level, which TK_LEVEL names. It uses little but Eigen, so that it
// shares no function with code that runs on any CPU.

#define EIGEN_DONT_PARALLELIZE
#define EIGEN_NO_IO

#include <Eigen/Core>
#include <cfloat>

#include "search/screen.h"

namespace tensorkeep::search::TK_LEVEL {
namespace {

using Eigen::ArrayXf, Eigen::Index;
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// A tile of scores stays in the L2 cache.
constexpr Index kTileRows = 384;
constexpr Index kTileQueries = 256;

// Below this, a row's squares may have underflowed.
constexpr float kLeastSquare = 1e-30F;

// Bounds the rounding of a product with a scaled query, as a share of the row's length.
float RelativeError(size_t width) { return static_cast<float>((2 * width) + 16) * FLT_EPSILON; }

// Bounds the error of a score from these rows, whose squared lengths are `squares`.
float ErrorBound(const Eigen::Ref<const Matrix>& rows, const ArrayXf& squares, bool cosine) {
  constexpr float kUnbounded = __builtin_inff();
  const float relative = RelativeError(rows.cols());
  if (!__builtin_isfinite(squares.sum())) return kUnbounded;
  if (!cosine) return relative * __builtin_sqrtf(squares.maxCoeff() + kLeastSquare);
  for (Index r = 0; r < rows.rows(); ++r) {
    if (squares[r] < kLeastSquare && (rows.row(r).array() != 0).any()) return kUnbounded;
  }
  return relative;
}

// Each row is multiplied while later ones are on their way from memory, which takes longer.
void ScreenScattered(const Screening& in) {
  constexpr size_t kRowsAhead = 32;
  constexpr size_t kFloatsInALine = 16;
  constexpr int kIntoL2 = 2;  // More lines can be on their way there than to L1.
  const size_t prefetched = in.width < 64 ? in.width : 64;  // The hardware follows a longer row.
  const float relative = RelativeError(in.width);
  for (size_t ahead = 0; ahead < in.row_count + kRowsAhead; ++ahead) {
    if (ahead < in.row_count) {
      for (size_t at = 0; at < prefetched; at += kFloatsInALine) {
        __builtin_prefetch(in.scattered[ahead] + at, 0, kIntoL2);
      }
      __builtin_prefetch(in.scattered[ahead] + prefetched - 1, 0, kIntoL2);
    }
    if (ahead < kRowsAhead) continue;
    const size_t r = ahead - kRowsAhead;
    const auto row = Eigen::VectorXf::Map(in.scattered[r], in.width);
    const float square = row.squaredNorm();
    const bool has_length = square >= kLeastSquare && square <= FLT_MAX;
    const float length = __builtin_sqrtf(square);
    for (size_t q = 0; q < in.query_count; ++q) {
      const float product = row.dot(Eigen::VectorXf::Map(in.queries + (q * in.width), in.width));
      const float bar = in.cosine ? in.bars[q] * length : in.bars[q];
      if (has_length && product < bar - (relative * length)) continue;
      in.consider(in.context, q, r);
    }
  }
}

void ScreenRows(const Screening& in) {
  if (in.scattered != nullptr) return ScreenScattered(in);
  const auto all_rows = Matrix::Map(in.rows, in.row_count, in.width);
  const auto queries = Matrix::Map(in.queries, in.query_count, in.width);
  Matrix tile(queries.rows() < kTileQueries ? queries.rows() : kTileQueries, kTileRows);
  ArrayXf squares;
  ArrayXf scales;
  for (Index first = 0; first < all_rows.rows(); first += kTileRows) {
    const Index left = all_rows.rows() - first;
    const auto rows = all_rows.middleRows(first, left < kTileRows ? left : kTileRows);
    squares = rows.rowwise().squaredNorm();
    const float error = ErrorBound(rows, squares, in.cosine);
    if (in.cosine) scales = squares.max(kLeastSquare).sqrt().inverse();

    for (Index top = 0; top < queries.rows(); top += kTileQueries) {
      const Index count = queries.rows() - top < tile.rows() ? queries.rows() - top : tile.rows();
      auto scores = tile.topLeftCorner(count, rows.rows());
      scores.noalias() = queries.middleRows(top, count) * rows.transpose();
      for (Index q = 0; q < count; ++q) {
        auto row_scores = ArrayXf::Map(&scores(q, 0), rows.rows());
        if (in.cosine) row_scores *= scales;
        // Both tests let NaN through.
        if (row_scores.maxCoeff() < in.bars[top + q] - error) continue;
        for (Index r = 0; r < rows.rows(); ++r) {
          if (row_scores[r] < in.bars[top + q] - error) continue;
          in.consider(in.context, top + q, first + r);
        }
      }
    }
  }
}

}  // namespace

extern constinit const Screen kScreen = ScreenRows;

}  // namespace tensorkeep::search::TK_LEVEL
