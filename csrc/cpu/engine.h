// The multiply-add that products run on, and how operands are laid out for it.
//
// An engine multiplies words. A word holds kDepth neighbouring values of the summed dimension.
#pragma once

#include "convert.h"

namespace mlff::MLFF_ISA {

template <class T>
struct FmaEngine {
  using Real = T;
  using Word = T;
  static constexpr int kDepth = 1;
  static constexpr Dtype kNative = kDtype<T>;
  static constexpr bool kRough = false;

  static MLFF_INLINE Vec<T> multiply_add(Vec<T> sum, Vec<T> a, Vec<T> b) { return sum + a * b; }

  // Consecutive words from `count` values that run along the summed dimension.
  template <class Stored>
  static MLFF_INLINE Vec<T> along(const Stored* from, Index count) {
    return read(from, count);
  }

  // One word for each of `count` columns, from a matrix with `rows` rows left, `step` apart.
  template <class Stored>
  static MLFF_INLINE Vec<T> across(const Stored* from, Index count, Index /*rows*/,
                                   Index /*step*/) {
    return read(from, count);
  }
};

#ifdef __AVX512BF16__
struct Bf16Engine {
  using Real = float;
  using Word = std::uint32_t;
  static constexpr int kDepth = 2;
  static constexpr Dtype kNative = Dtype::bf16;
  static constexpr bool kRough = true;  // its operands keep 8 bits

  static MLFF_INLINE Floats multiply_add(Floats sum, Bits32 a, Bits32 b) {
    return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
  }

  template <class Stored>
  static MLFF_INLINE Bits32 along(const Stored* from, Index count) {
    if constexpr (std::is_same_v<Stored, Bf16>) {
      return Bits32(load_first<Vec<std::uint16_t>>(from, count));
    } else {
      const Floats high = count > 16 ? read(from + 16, count - 16) : Floats{};
      return Bits32(_mm512_cvtne2ps_pbh(high, read(from, count)));
    }
  }

  template <class Stored>
  static MLFF_INLINE Bits32 across(const Stored* from, Index count, Index rows, Index step) {
    if constexpr (std::is_same_v<Stored, Bf16>) {
      const Bits32 even = widen(load_first<Bits16>(from, count));
      return rows > 1 ? even | widen(load_first<Bits16>(from + step, count)) << 16 : even;
    } else {
      using Halves = Vec<std::uint16_t>;
      const Floats odd = rows > 1 ? read(from + step, count) : Floats{};
      const Halves both = Halves(_mm512_cvtne2ps_pbh(odd, read(from, count)));
      const Halves interleaved{0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                               8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
      return Bits32(_mm512_permutexvar_epi16(__m512i(interleaved), __m512i(both)));
    }
  }
};
#endif

// Calls body with the engine for products in `dtype`.
template <class Body>
void with_engine(Dtype dtype, Body body) {
#ifdef __AVX512BF16__
  if (dtype == Dtype::bf16) return body(Bf16Engine{});
#endif
  if (dtype == Dtype::f64) return body(FmaEngine<double>{});
  body(FmaEngine<float>{});
}

template <class E>
constexpr Index words(Index values) {
  return ceil_div(values, E::kDepth);
}

// m [K, N] -> to[word of K][N], with rows `step` apart and zeros up to a whole vector of columns.
template <class E>
void pack_columns(const Matrix m, typename E::Word* const to, const Index step) {
  using Word = typename E::Word;
  constexpr int lanes = kLanes<Word>, depth = E::kDepth;
  with_data<typename E::Real>(m, [&](auto* data) MLFF_LAMBDA {
    if (m.col_step == 1) {
      for (Index row = 0; row < m.rows; row += depth)
        for_each_vector<lanes>(m.cols, [&](Index col, Index count) MLFF_LAMBDA {
          store(to + row / depth * step + col,
                E::across(data + row * m.row_step + col, count, m.rows - row, m.row_step));
        });
      return;
    }
    for_each_vector<lanes>(m.cols, [&](Index col, Index cols) MLFF_LAMBDA {
      for_each_vector<lanes * depth>(m.rows, [&](Index row, Index count) MLFF_LAMBDA {
        Vec<Word> square[lanes];
        MLFF_UNROLL
        for (int i = 0; i < lanes; ++i)
          square[i] = i < cols ? E::along(data + (col + i) * m.col_step + row, count) : Vec<Word>{};
        transpose(square);
        MLFF_UNROLL
        for (int i = 0; i < lanes; ++i)
          if (i * depth < count) store(to + (row / depth + i) * step + col, square[i]);
      });
    });
  });
}

// m [M, K] with contiguous rows -> to[M][word of K], with rows `step` apart.
template <class E>
void pack_rows(const Matrix m, typename E::Word* const to, const Index step) {
  constexpr int span = kLanes<typename E::Word> * E::kDepth;
  with_data<typename E::Real>(m, [&](auto* data) MLFF_LAMBDA {
    for (Index row = 0; row < m.rows; ++row)
      for_each_vector<span>(m.cols, [&](Index col, Index count) MLFF_LAMBDA {
        store(to + row * step + col / E::kDepth, E::along(data + row * m.row_step + col, count));
      });
  });
}

}  // namespace mlff::MLFF_ISA
