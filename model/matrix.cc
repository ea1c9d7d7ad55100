// Highway compiles this file once for each instruction set.

#include "model/matrix.h"

#include <algorithm>
#include <array>

// A tile is an array of vectors, which needs their size to be known.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/matrix.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::model::matrix::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;

constexpr size_t kLanes = HWY_LANES(float);

// A tile's sums fill three quarters of the registers, and a panel fits in the L1 cache.
constexpr size_t kTileRows = 6;
constexpr size_t kTileVectors = kLanes == 16 ? 4 : 2;
constexpr size_t kPanelDepth = 128;

// The part of the right matrix that is being multiplied, and where its products go.
struct Panel {
  size_t first_row;
  size_t first_column;
  size_t depth;
  size_t width;
  const float* packed;  // `depth` rows, each padded with zeros to whole vectors.
  bool adds;            // To what the result holds.
};

template <size_t kVectors>
void Pack(const MatrixView& right, const Panel& panel, float* HWY_RESTRICT to) {
  constexpr size_t kWidth = kVectors * kLanes;
  for (size_t k = 0; k < panel.depth; ++k, to += kWidth) {
    const float* from = right.At(panel.first_row + k, panel.first_column);
    size_t done = 0;
    for (; right.column_step == 1 && done + kLanes <= panel.width; done += kLanes) {
      hn::Store(hn::LoadU(Tag(), from + done), Tag(), to + done);
    }
    for (size_t at = done; at < kWidth; at += kLanes) hn::Store(hn::Zero(Tag()), Tag(), to + at);
    for (; done < panel.width; ++done) to[done] = from[done * right.column_step];
  }
}

template <size_t kRows, size_t kVectors>
HWY_NOINLINE void MultiplyTile(const MatrixView& left, size_t row, const Panel& panel, float* tile,
                               size_t tile_step) {
  std::array<Vector, kRows * kVectors> sums;
  const auto place = [&](size_t i) {
    return tile + (i / kVectors * tile_step) + (i % kVectors * kLanes);
  };
#pragma GCC unroll 24
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = panel.adds ? hn::LoadU(Tag(), place(i)) : hn::Zero(Tag());
  }
  const float* factors = left.At(row, panel.first_row);
  for (size_t k = 0; k < panel.depth; ++k) {
    const float* packed = panel.packed + (k * kVectors * kLanes);
#pragma GCC unroll 24
    for (size_t i = 0; i < sums.size(); ++i) {
      const float factor = factors[(i / kVectors * left.row_step) + (k * left.column_step)];
      sums[i] = hn::MulAdd(hn::Set(Tag(), factor),
                           hn::Load(Tag(), packed + (i % kVectors * kLanes)), sums[i]);
    }
  }
#pragma GCC unroll 24
  for (size_t i = 0; i < sums.size(); ++i) hn::StoreU(sums[i], Tag(), place(i));
}

// Takes tiles of kRows while they fit, from `row` on. Returns where they end.
template <size_t kRows, size_t kVectors>
size_t MultiplyRows(const MatrixView& left, size_t row, const Panel& panel, float* result,
                    size_t columns) {
  constexpr size_t kWidth = kVectors * kLanes;
  HWY_ALIGN std::array<float, kRows * kWidth> padded{};
  for (; row + kRows <= left.rows; row += kRows) {
    float* tile = result + (row * columns) + panel.first_column;
    if (panel.width == kWidth) {
      MultiplyTile<kRows, kVectors>(left, row, panel, tile, columns);
      continue;
    }
    for (size_t r = 0; panel.adds && r < kRows; ++r) {
      std::copy_n(tile + (r * columns), panel.width, &padded[r * kWidth]);
    }
    MultiplyTile<kRows, kVectors>(left, row, panel, padded.data(), kWidth);
    for (size_t r = 0; r < kRows; ++r) {
      std::copy_n(&padded[r * kWidth], panel.width, tile + (r * columns));
    }
  }
  return row;
}

// Uses as few vectors as the panel's width allows.
template <size_t kVectors>
void MultiplyPanel(const MatrixView& left, const MatrixView& right, Panel panel, float* result) {
  if constexpr (kVectors > 1) {
    if (2 * panel.width <= kVectors * kLanes) {
      MultiplyPanel<kVectors / 2>(left, right, panel, result);
      return;
    }
  }
  HWY_ALIGN std::array<float, kPanelDepth * kVectors * kLanes> packed;
  Pack<kVectors>(right, panel, packed.data());
  panel.packed = packed.data();
  size_t row = MultiplyRows<kTileRows, kVectors>(left, 0, panel, result, right.columns);
  row = MultiplyRows<2, kVectors>(left, row, panel, result, right.columns);
  MultiplyRows<1, kVectors>(left, row, panel, result, right.columns);
}

void Multiply(const MatrixView& left, const MatrixView& right, float* result, bool adds) {
  constexpr size_t kPanelWidth = kTileVectors * kLanes;
  for (size_t row = 0; row < right.rows; row += kPanelDepth) {
    for (size_t column = 0; column < right.columns; column += kPanelWidth) {
      const Panel panel = {.first_row = row,
                           .first_column = column,
                           .depth = std::min(kPanelDepth, right.rows - row),
                           .width = std::min(kPanelWidth, right.columns - column),
                           .adds = adds || row > 0};
      MultiplyPanel<kTileVectors>(left, right, panel, result);
    }
  }
}

}  // namespace
}  // namespace tensorkeep::model::matrix::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep::model {
namespace matrix {

HWY_EXPORT(Multiply);

auto BestMultiply() { return &HWY_DYNAMIC_DISPATCH(Multiply); }

}  // namespace matrix

void SetToProduct(const MatrixView& left, const MatrixView& right, std::span<float> result) {
  matrix::BestMultiply()(left, right, result.data(), /*adds=*/false);
}

void AddProduct(const MatrixView& left, const MatrixView& right, std::span<float> result) {
  matrix::BestMultiply()(left, right, result.data(), /*adds=*/true);
}

}  // namespace tensorkeep::model
#endif
