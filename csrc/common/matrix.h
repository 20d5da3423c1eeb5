// How kernels see a tensor.
#pragma once

#include "basics.h"

namespace mlff {

using Address = std::uintptr_t;

// A view of someone else's memory, or of nothing if data is null. One of the two steps is 1.
struct Matrix {
  void* data;
  Dtype dtype;
  Index rows, cols, row_step, col_step;

  MLFF_INLINE explicit operator bool() const { return data != nullptr; }
  MLFF_INLINE Index item_size() const {
    return dtype == Dtype::f64 ? 8 : dtype == Dtype::f32 ? 4 : 2;
  }
  MLFF_INLINE char* at(Index row, Index col) const {
    return static_cast<char*>(data) + (row * row_step + col * col_step) * item_size();
  }
  MLFF_INLINE Index bytes() const { return data ? rows * cols * item_size() : 0; }
  MLFF_INLINE Matrix like(void* other) const {
    return {other, dtype, rows, cols, row_step, col_step};
  }
  MLFF_INLINE Matrix transposed() const { return {data, dtype, cols, rows, col_step, row_step}; }
  MLFF_INLINE Matrix block(Index row, Index col, Index height, Index width) const {
    return {data ? at(row, col) : nullptr, dtype, height, width, row_step, col_step};
  }
  MLFF_INLINE Matrix row_range(Index row, Index height) const {
    return block(row, 0, height, cols);
  }
};

MLFF_INLINE Matrix dense(void* data, Dtype dtype, Index rows, Index cols,
                         bool column_major = false) {
  return {data, dtype, rows, cols, column_major ? 1 : cols, column_major ? rows : 1};
}

}  // namespace mlff
