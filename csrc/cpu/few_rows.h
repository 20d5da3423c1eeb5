// Products of a few rows with a large matrix. Moving the matrix is all of the work, so it is walked
// in its memory's order, and nothing is packed.
#pragma once

#include "team.h"

namespace mlff::MLFF_ISA {

constexpr int kFewRows = 4;

// Calls body with the number of rows as a constant.
template <int Count = 1, class Body>
MLFF_INLINE void with_row_count(Index rows, Body body) {
  if (rows == Count) return body(std::integral_constant<int, Count>{});
  if constexpr (Count < kFewRows) with_row_count<Count + 1>(rows, body);
}

// out = x * m, as a sum of m's contiguous rows, several at a time.
template <int Count, class Real, class Stored>
void combine_rows(const Rows<Real> x, const Stored* m, Index depth, Index cols, Index step,
                  const Rows<Real> out) {
  const auto add = [&](Index first, auto row_count) MLFF_LAMBDA {
    constexpr int size = row_count;
    Vec<Real> factors[Count][size];
    MLFF_UNROLL
    for (int i = 0; i < Count * size; ++i)
      factors[i / size][i % size] = splat(x[i / size][first + i % size]);
    for_each_vector<kLanes<Real>>(cols, [&](Index col, Index count) MLFF_LAMBDA {
      Vec<Real> values[size];
      MLFF_UNROLL
      for (int i = 0; i < size; ++i) {
        values[i] = read(m + (first + i) * step + col, count);
        __builtin_prefetch(m + (first + size + i) * step + col, 0, 2);
      }
      MLFF_UNROLL
      for (int row = 0; row < Count; ++row) {
        Vec<Real> sum = factors[row][0] * values[0];
        MLFF_UNROLL
        for (int i = 1; i < size; ++i) sum += factors[row][i] * values[i];
        store(out[row] + col, first ? sum + load(out[row] + col) : sum);
      }
    });
  };
  constexpr int together = Count < 3 ? 8 : 4;
  Index first = 0;
  for (; first + together <= depth; first += together)
    add(first, std::integral_constant<int, together>{});
  for (; first < depth; ++first) add(first, std::integral_constant<int, 1>{});
}

// out = x * m', as dot products with m's contiguous rows, several at a time.
template <int Count, class Real, class Stored>
void dot_rows(const Rows<Real> x, const Stored* m, Index depth, Index cols, Index step,
              const Rows<Real> out) {
  constexpr int together = Count < 2 ? 8 : 4;
  for (Index first = 0; first < cols; first += together) {
    Vec<Real> sums[Count][together] = {};
    for_each_vector<kLanes<Real>>(depth, [&](Index at, Index count) MLFF_LAMBDA {
      MLFF_UNROLL
      for (int i = 0; i < together; ++i) {
        const Vec<Real> values = read(m + least(first + i, cols - 1) * step + at, count);
        MLFF_UNROLL
        for (int row = 0; row < Count; ++row) sums[row][i] += read(x[row] + at, count) * values;
      }
    });
    MLFF_UNROLL
    for (int i = 0; i < Count * together; ++i)
      if (first + i % together < cols)
        out[i / together][first + i % together] = sum_lanes(sums[i / together][i % together]);
  }
}

// out = x * m for at most kFewRows rows. It may write to the end of out's last vector.
template <class Real>
void multiply_few_rows(Rows<Real> x, Index rows, const Matrix& m, Rows<Real> out) {
  with_data<Real>(m, [&](const auto* data) {
    with_row_count(rows, [&](auto count) {
      if (m.col_step == 1) combine_rows<count>(x, data, m.rows, m.cols, m.row_step, out);
      else dot_rows<count>(x, data, m.rows, m.cols, m.col_step, out);
    });
  });
}

// out = a' * b for at most kFewRows rows of each. `out` has contiguous rows.
template <class Real>
void outer_few_rows(const Rows<Real> a, const Rows<Real> b, Index rows, const Matrix out) {
  with_data<Real>(out, [&](auto* data) {
    with_row_count(rows, [&](auto row_count) {
      constexpr int size = row_count;
      for (Index i = 0; i < out.rows; ++i) {
        Vec<Real> factors[size];
        MLFF_UNROLL
        for (int row = 0; row < size; ++row) factors[row] = splat(a[row][i]);
        auto* const to = data + i * out.row_step;
        for_each_vector<kLanes<Real>>(out.cols, [&, b = b](Index col, Index count) MLFF_LAMBDA {
          Vec<Real> sum = factors[0] * load(b[0] + col);
          MLFF_UNROLL
          for (int row = 1; row < size; ++row) sum += factors[row] * load(b[row] + col);
          write(to + col, sum, count);
        });
      }
    });
  });
}

}  // namespace mlff::MLFF_ISA
