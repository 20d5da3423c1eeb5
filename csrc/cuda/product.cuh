// A matrix product as tasks for the blocks of a grid.
#pragma once

#include "launch.cuh"
#include "tile.cuh"

namespace mlff::cuda {

// out = left * right. A product with too few tiles to fill the chip is also split along its depth.
// The parts, or the whole if there is no `out`, go to `partials`.
struct Product {
  Matrix left, right, out;
  Index split_depth;
  Partials partials;

  static Product plan(const Matrix& left, const Matrix& right, const Matrix& out, int processors,
                      Workspace& workspace) {
    const Index tiles = ceil_div(left.rows, kTile) * ceil_div(right.cols, kTile);
    const Index depth = round_up(ceil_div(left.cols, ceil_div(processors, tiles)), kDepth);
    Partials partials{nullptr, ceil_div(left.cols, depth), left.rows, right.cols};
    if (!out || partials.count > 1)
      partials.data = workspace.take<float>(partials.count * left.rows * right.cols);
    return {left, right, out, depth, partials};
  }

  MLFF_INLINE bool is_split() const { return partials.count > 1; }
  MLFF_INLINE Index tasks() const {
    return ceil_div(left.rows, kTile) * ceil_div(right.cols, kTile) * partials.count;
  }

  // Run by a whole block. LeftRows: whether the left operand's rows are contiguous.
  template <class Sums, bool LeftRows>
  __device__ void run(Index task) const {
    using T = typename Sums::T;
    const Index col_tiles = ceil_div(right.cols, kTile), tile = task / partials.count;
    const Index part = task % partials.count, row = tile / col_tiles * kTile;
    const Index col = tile % col_tiles * kTile;
    const Index begin = part * split_depth, end = least(left.cols, begin + split_depth);
    const Matrix b = right.transposed();
    const float* result =
        LeftRows && right.col_step != 1
            ? multiply_tile<Sums, LeftRows, LeftRows>(left, b, row, col, begin, end)
            : multiply_tile<Sums, LeftRows, false>(left, b, row, col, begin, end);
    const Index c = col + threadIdx.x % kTile;
    const int rows = c < right.cols ? least(kTile, left.rows - row) : 0;
    for (int r = threadIdx.x / kTile; r < rows; r += kThreads / kTile) {
      const float value = result[r * kResultStep + threadIdx.x % kTile];
      if (partials.data) partials.at(part, row + r, c) = value;
      else element<T>(out, row + r, c) = T(value);
    }
  }
};

}  // namespace mlff::cuda
