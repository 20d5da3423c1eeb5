// Scaling vectors to length 1.
#pragma once

#include <cmath>

#include "convert.h"

namespace mlff::MLFF_ISA {

// A vector this short counts as 1 long, as in mlff_kernels/reference.py.
template <class Real>
MLFF_INLINE bool is_tiny(Real squared_length) {
  return squared_length < Real(1e-24);
}

template <class Real>
MLFF_INLINE Real inverse_length(Real squared_length) {
  return is_tiny(squared_length) ? 1 : 1 / std::sqrt(squared_length);
}

// Writes 1 / |row| for each row of m; `out` has room for a whole number of vectors.
template <class Real>
void inverse_norms(const Matrix m, Real* out) {
  using V = Vec<Real>;
  with_data<Real>(m, [&](auto* data) MLFF_LAMBDA {
    for (Index first = 0; first < m.rows; first += kLanes<Real>) {
      // Two rows advance together, since one sum would wait for its own last step.
      V squares[kLanes<Real>] = {};
      for (int group = 0; group < kLanes<Real> && first + group < m.rows; group += 2) {
        const auto* a = data + (first + group) * m.row_step;
        const auto* b = data + least(first + group + 1, m.rows - 1) * m.row_step;
        V sum_a{}, sum_b{};
        for_each_vector<kLanes<Real>>(m.cols, [&](Index col, Index count) MLFF_LAMBDA {
          const V x = read(a + col, count), y = read(b + col, count);
          sum_a += x * x;
          sum_b += y * y;
        });
        squares[group] = sum_a;
        squares[group + 1] = sum_b;
      }
      store(out + first, sum_parts<1>(squares));
    }
  });
  for (Index i = 0; i < m.rows; ++i) out[i] = inverse_length(out[i]);
}

}  // namespace mlff::MLFF_ISA
