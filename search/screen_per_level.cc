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

// Bounds the error of a score from these rows, whose squared lengths are `squares`.
float ErrorBound(const Eigen::Ref<const Matrix>& rows, const ArrayXf& squares, bool cosine) {
  constexpr float kUnbounded = __builtin_inff();
  const float relative = static_cast<float>((2 * rows.cols()) + 16) * FLT_EPSILON;
  if (!__builtin_isfinite(squares.sum())) return kUnbounded;
  if (!cosine) return relative * __builtin_sqrtf(squares.maxCoeff() + kLeastSquare);
  for (Index r = 0; r < rows.rows(); ++r) {
    if (squares[r] < kLeastSquare && (rows.row(r).array() != 0).any()) return kUnbounded;
  }
  return relative;
}

void ScreenRows(const Screening& in) {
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
