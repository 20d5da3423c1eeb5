// The innermost loop: one tile of a matrix product, held in registers.
#pragma once

#include "engine.h"

namespace mlff::MLFF_ISA {

// 6 x 4 sums, 4 operands and a broadcast fit in 32 registers; 6 x 2 in 16.
constexpr int kTileRows = 6;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif
template <class E>
constexpr Index kPanelCols = kTileVectors* kLanes<typename E::Real>;

// Word (row, i) of the left operand is data[row * row_step + i * word_step].
template <class E>
struct Left {
  const typename E::Word* data;
  Index row_step, word_step;

  Left from(Index row, Index word) const {
    return {data + row * row_step + word * word_step, row_step, word_step};
  }
};

// Up to kPanelCols columns of the right operand: word (i, col) is data[i * word_step + col].
template <class E>
struct Panel {
  const typename E::Word* data;
  Index word_step;
  typename E::Word* copy = nullptr;  // where a Packing tile leaves the panel for the tiles after it
};

// Runs of memory that are needed soon. Tiles fetch them a line at a time, in the shadow of their
// arithmetic.
class Lookahead {
 public:
  struct Run {
    const char *next, *end;
  };

  void add(const void* data, Index bytes) {
    const char* const start = static_cast<const char*>(data);
    if (data && count_ < kRuns) runs_[count_++] = {start, start + bytes};
  }
  // Those of these rows that exist, if they are one run of memory.
  void add_rows(const Matrix& m, Index row, Index rows) {
    if (m && row < m.rows && m.row_step == m.cols)
      add(m.at(row, 0), least(rows, m.rows - row) * m.cols * m.item_size());
  }
  MLFF_INLINE Run& current() {
    if (at_ + 1 < count_ && runs_[at_].end - runs_[at_].next < 64) ++at_;
    return runs_[at_];
  }

 private:
  static constexpr int kRuns = 4;
  Run runs_[kRuns] = {};
  int at_ = 0, count_ = 0;
};

// out = a * b over `depth` words, or out += a * b.
template <class E, int Height, int Vectors, bool Packing = false>
void multiply_tile(const Left<E>& left, const Panel<E>& panel, Index depth,
                   const Rows<typename E::Real>& out, bool add, Lookahead::Run& lookahead) {
  using Word = typename E::Word;
  using V = Vec<typename E::Real>;
  constexpr int lanes = kLanes<Word>;
  const Word *a = left.data, *b = panel.data;
  const Index row_step = left.row_step, a_step = left.word_step, b_step = panel.word_step;

  Word* copy = panel.copy;

  V sums[Height][Vectors];
  MLFF_UNROLL
  for (int row = 0; row < Height; ++row) {
    MLFF_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[row][v] = V{};
  }
  const auto step = [&]() MLFF_LAMBDA {
    Vec<Word> columns[Vectors];
    MLFF_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      columns[v] = load(b + v * lanes);
      if constexpr (Packing) {
        __builtin_prefetch(b + 12 * b_step + (v + 1) * lanes - 1);
        store(copy, columns[v]);
        copy += lanes;
      }
    }
    MLFF_UNROLL
    for (int row = 0; row < Height; ++row) {
      const Vec<Word> value = splat(a[row * row_step]);
      MLFF_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[row][v] = E::multiply_add(sums[row][v], value, columns[v]);
    }
    a += a_step;
    b += b_step;
  };
  const char* next = lookahead.next;
  for (Index lines = least(depth / 2, (lookahead.end - next) / 64); lines > 0; --lines) {
    __builtin_prefetch(next, 0, 2);
    next += 64;
    depth -= 2;
    step();
    step();
  }
  lookahead.next = next;
  for (; depth > 0; --depth) step();

  const Rows<typename E::Real> to = out;
  MLFF_UNROLL
  for (int row = 0; row < Height; ++row) {
    MLFF_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      auto* at = to[row] + v * lanes;
      store(at, add ? sums[row][v] + load(at) : sums[row][v]);
    }
  }
}

template <class E, int... I>
MLFF_INLINE auto tile_kernel(Index height, Index vectors, std::integer_sequence<int, I...>) {
  static constexpr decltype(&multiply_tile<E, 1, 1>) kernels[] = {
      &multiply_tile<E, I / kTileVectors + 1, I % kTileVectors + 1>...};
  return kernels[(height - 1) * kTileVectors + vectors - 1];
}

// The multiply_tile for a tile of this size.
template <class E>
MLFF_INLINE auto tile_kernel(Index rows, Index cols) {
  return tile_kernel<E>(rows, ceil_div(cols, kLanes<typename E::Real>),
                        std::make_integer_sequence<int, kTileRows * kTileVectors>{});
}

}  // namespace mlff::MLFF_ISA
