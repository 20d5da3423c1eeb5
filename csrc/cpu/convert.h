// Moves values between the dtype they are stored in and the type they are computed in.
#pragma once

#include "api.h"
#include "simd.h"

namespace mlff::MLFF_ISA {

enum class Bf16 : std::uint16_t {};
enum class F16 : std::uint16_t {};
// A cosine times kFixedOne. Rounded operands can take one a little past 1, so there is room for
// that.
enum class Fixed16 : std::uint16_t {};
constexpr float kFixedOne = 32000;
using Floats = Vec<float>;
using Bits32 = Vec<std::uint32_t>;
using Bits16 = Vec<std::uint16_t, kVectorBytes / 2>;

template <class Real>
constexpr Dtype kDtype = sizeof(Real) == 8 ? Dtype::f64 : Dtype::f32;

MLFF_INLINE Bits32 widen(Bits16 bits) {
#if defined(__AVX512F__)  // GCC splits the generic conversion into halves
  return Bits32(_mm512_maskz_cvtepu16_epi32(-1, __m256i(bits)));
#elif defined(__AVX2__)
  return Bits32(_mm256_cvtepu16_epi32(__m128i(bits)));
#else
  return __builtin_convertvector(bits, Bits32);
#endif
}

MLFF_INLINE Floats from_f16(Bits16 half) {
  const Bits32 bits = widen(half), magnitude = bits & 0x7fff;
  const Bits32 normal = (magnitude << 13) + (112u << 23);
  const Bits32 subnormal = Bits32(Floats(normal + (1u << 23)) - 0x1p-14f);
  const Bits32 finite = magnitude < 0x400 ? subnormal : normal;
  return Floats((magnitude >= 0x7c00 ? normal | 0x7f800000 : finite) | (bits & 0x8000) << 16);
}

// Both narrowings round to the nearest value, ties to even.
MLFF_INLINE Bits16 to_f16(Floats v) {
  const Bits32 bits = Bits32(v), magnitude = bits & 0x7fffffff;
  const Bits32 normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const Bits32 subnormal = Bits32(Floats(magnitude) + 0.5f) - (126u << 23);
  const Bits32 special = v != v ? splat(0x7e00u) : splat(0x7c00u);
  const Bits32 finite = magnitude < (113u << 23) ? subnormal : normal;
  const Bits32 half = (magnitude >= (143u << 23) ? special : finite) | (bits >> 16 & 0x8000);
  return __builtin_convertvector(half, Bits16);
}

MLFF_INLINE Bits16 to_bf16(Floats v) {
#ifdef __AVX512BF16__
  return Bits16(_mm512_cvtneps_pbh(v));
#else
  const Bits32 bits = Bits32(v), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_convertvector(v != v ? splat(0x7fc0u) : rounded, Bits16);
#endif
}

// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
MLFF_INLINE Bits16 to_fixed(Floats v) {
  return __builtin_convertvector(Bits32(v * kFixedOne + 0x1.8p23f), Bits16);
}

MLFF_INLINE Floats from_fixed(Bits16 bits) {
  return __builtin_convertvector(Vec<std::int32_t>(widen(bits) << 16), Floats) *
         (0x1p-16f / kFixedOne);
}

// Up to a vector of stored values; lanes past `count` are zero.
template <class Stored>
MLFF_INLINE auto read(const Stored* from, Index count) {
  if constexpr (std::is_same_v<Stored, Bf16>)
    return Floats(widen(load_first<Bits16>(from, count)) << 16);
  else if constexpr (std::is_same_v<Stored, F16>) return from_f16(load_first<Bits16>(from, count));
  else if constexpr (std::is_same_v<Stored, Fixed16>)
    return from_fixed(load_first<Bits16>(from, count));
  else return load_first<Vec<Stored>>(from, count);
}

template <class Stored, class V>
MLFF_INLINE void write(Stored* to, V v, Index count) {
  if constexpr (std::is_same_v<Stored, Bf16>) store_first(to, to_bf16(v), count);
  else if constexpr (std::is_same_v<Stored, F16>) store_first(to, to_f16(v), count);
  else if constexpr (std::is_same_v<Stored, Fixed16>) store_first(to, to_fixed(v), count);
  else store_first(to, v, count);
}

// Calls body(column, count) for each vector of a row. The count of whole vectors is a constant,
// so their loads and stores need no mask.
template <int Lanes, class Body>
MLFF_INLINE void for_each_vector(Index cols, Body body) {
  Index col = 0;
  for (; col + Lanes <= cols; col += Lanes) body(col, Lanes);
  if (col < cols) body(col, cols - col);
}
#define MLFF_LAMBDA __attribute__((always_inline))

// Calls body with the matrix's data as a pointer to its stored type.
template <class Real, class Body>
MLFF_INLINE void with_data(const Matrix& m, Body body) {
  if constexpr (std::is_same_v<Real, double>) body(static_cast<double*>(m.data));
  else if (m.dtype == Dtype::bf16) body(static_cast<Bf16*>(m.data));
  else if (m.dtype == Dtype::f16) body(static_cast<F16*>(m.data));
  else body(static_cast<float*>(m.data));
}

// Scratch rows in the compute type. Each row can be read or written a vector past its end.
template <class Real>
struct Rows {
  Real* data;
  Index step;

  // An odd number of vectors, so that a column does not crowd into a few cache sets.
  static Index step_for(Index cols) {
    return ((ceil_div(cols, kLanes<Real>) + 1) | 1) * kLanes<Real>;
  }
  Real* operator[](Index row) const { return data + row * step; }
  Rows from(Index row, Index col = 0) const { return {data + row * step + col, step}; }
  Matrix view(Index rows, Index cols) const { return {data, kDtype<Real>, rows, cols, step, 1}; }
};

// These need contiguous rows in the matrix. They are inlined because callers give them a tile or a
// row at a time, and passing its Matrix through memory would cost more than the copy.
template <class Real>
MLFF_INLINE void read_rows(const Matrix m, const Rows<Real> to) {
  with_data<Real>(m, [&](auto* data) MLFF_LAMBDA {
    for (Index row = 0; row < m.rows; ++row)
      for_each_vector<kLanes<Real>>(m.cols, [&](Index col, Index count) MLFF_LAMBDA {
        store(to[row] + col, read(data + row * m.row_step + col, count));
      });
  });
}

template <class Real>
MLFF_INLINE void write_rows(const Matrix m, const Rows<Real> from) {
  with_data<Real>(m, [&](auto* data) MLFF_LAMBDA {
    for (Index row = 0; row < m.rows; ++row)
      for_each_vector<kLanes<Real>>(m.cols, [&](Index col, Index count) MLFF_LAMBDA {
        write(data + row * m.row_step + col, load(from[row] + col), count);
      });
  });
}

// to += factor * m
template <class Real>
MLFF_INLINE void add_rows(const Matrix m, const Rows<Real> to, Real factor = 1) {
  with_data<Real>(m, [&](auto* data) MLFF_LAMBDA {
    for (Index row = 0; row < m.rows; ++row)
      for_each_vector<kLanes<Real>>(m.cols, [&](Index col, Index count) MLFF_LAMBDA {
        const auto value = read(data + row * m.row_step + col, count);
        store(to[row] + col, load(to[row] + col) + factor * value);
      });
  });
}

}  // namespace mlff::MLFF_ISA
