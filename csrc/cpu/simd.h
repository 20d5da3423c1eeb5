// Vectors as wide as the instruction set being compiled for, on the compiler's vector extensions.
#pragma once

#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "../common/basics.h"

#define MLFF_UNROLL _Pragma("GCC unroll 16")

namespace mlff::MLFF_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vec = typename VectorOf<T, Bytes>::type;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class V>
using Element = std::decay_t<decltype(std::declval<V>()[0])>;
template <class V>
using Mask = decltype(V{} < V{});

template <class T>
MLFF_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
MLFF_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
MLFF_INLINE void store(void* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

template <class T>
MLFF_INLINE Mask<Vec<T>> first_lanes(Index count) {
  using M = Mask<Vec<T>>;
  M lane{};
  MLFF_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) lane[i] = i;
  return lane < Element<M>(least(count, kLanes<T>));
}

// The first `count` lanes from memory and zero in the rest. Reads nothing past them.
template <class V>
MLFF_INLINE V load_first(const void* from, Index count) {
  constexpr Index item = sizeof(Element<V>);
  V v{};
  if (count * item >= Index(sizeof v)) {
    std::memcpy(&v, from, sizeof v);
    return v;
  }
#ifdef __AVX512F__
  const std::uint64_t bytes = (std::uint64_t{1} << count * item) - 1;
  if constexpr (sizeof v == 64) return V(_mm512_maskz_loadu_epi8(bytes, from));
  if constexpr (sizeof v == 32) return V(_mm256_maskz_loadu_epi8(bytes, from));
#elif defined(__AVX2__)
  if constexpr (sizeof v == 32 && item >= 4)
    return V(_mm256_maskload_ps(static_cast<const float*>(from),
                                __m256i(first_lanes<float>(count * item / 4))));
#endif
  std::memcpy(&v, from, count * item);
  return v;
}

template <class V>
MLFF_INLINE void store_first(void* to, V v, Index count) {
  constexpr Index item = sizeof(Element<V>);
  if (count * item >= Index(sizeof v)) return store(to, v);
#ifdef __AVX512F__
  const std::uint64_t bytes = (std::uint64_t{1} << count * item) - 1;
  if constexpr (sizeof v == 64) return _mm512_mask_storeu_epi8(to, bytes, __m512i(v));
  if constexpr (sizeof v == 32) return _mm256_mask_storeu_epi8(to, bytes, __m256i(v));
#elif defined(__AVX2__)
  if constexpr (sizeof v == 32 && item >= 4)
    return _mm256_maskstore_ps(static_cast<float*>(to),
                               __m256i(first_lanes<float>(count * item / 4)), __m256(v));
#endif
  std::memcpy(to, &v, count * item);
}

// Zero outside the mask, even where the lane holds a NaN.
template <class V>
MLFF_INLINE V keep(Mask<V> mask, V v) {
  return V(Mask<V>(v) & mask);
}

// Lane i of the result is v[from[i]].
template <class V>
MLFF_INLINE V permute(V v, Mask<V> from) {
#ifdef __clang__
  V result;
  for (int i = 0; i < kLanes<Element<V>>; ++i) result[i] = v[from[i]];
  return result;
#else
  return __builtin_shuffle(v, from);
#endif
}

template <int Odd, class V, int... I>
MLFF_INLINE V alternate_lanes(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (2 * I + Odd)...);
#else
  return __builtin_shuffle(a, b, Mask<V>{(2 * I + Odd)...});
#endif
}

// The even (Odd = 0) or odd lanes of a, then those of b.
template <int Odd, class V>
MLFF_INLINE V alternate_lanes(V a, V b) {
  return alternate_lanes<Odd>(a, b, std::make_integer_sequence<int, kLanes<Element<V>>>{});
}

template <class V, int N>
MLFF_INLINE void transpose(V (&v)[N]) {
  MLFF_UNROLL
  for (int round = 0; round < __builtin_ctz(N); ++round) {
    V next[N];
    MLFF_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      next[i] = alternate_lanes<0>(v[2 * i], v[2 * i + 1]);
      next[N / 2 + i] = alternate_lanes<1>(v[2 * i], v[2 * i + 1]);
    }
    MLFF_UNROLL
    for (int i = 0; i < N; ++i) v[i] = next[i];
  }
}

// The sums of each vector's `Parts` equal runs of lanes, in order: three instructions a vector,
// where summing each one by itself takes eight.
template <int Parts, class V, int N>
MLFF_INLINE std::array<V, Parts> sum_parts(const V (&v)[N]) {
  if constexpr (N == Parts) {
    std::array<V, Parts> sums;
    MLFF_UNROLL
    for (int i = 0; i < N; ++i) sums[i] = v[i];
    return sums;
  } else {
    V pairs[N / 2];
    MLFF_UNROLL
    for (int i = 0; i < N / 2; ++i)
      pairs[i] =
          alternate_lanes<0>(v[2 * i], v[2 * i + 1]) + alternate_lanes<1>(v[2 * i], v[2 * i + 1]);
    return sum_parts<Parts>(pairs);
  }
}

template <class V>
MLFF_INLINE Element<V> sum_lanes(V v) {
  if constexpr (sizeof v == 2 * sizeof(Element<V>)) {
    return v[0] + v[1];
  } else {
    Vec<Element<V>, sizeof v / 2> halves[2];
    std::memcpy(halves, &v, sizeof v);
    return sum_lanes(halves[0] + halves[1]);
  }
}

// Bit i is set where lane i of the mask is.
template <class M>
MLFF_INLINE unsigned lane_bits(M mask) {
  [[maybe_unused]] constexpr bool single = sizeof(Element<M>) == 4;
#if defined(__AVX512F__)
  return single ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return single ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#else
  unsigned bits = 0;
  for (int i = 0; i < kLanes<Element<M>>; ++i) bits |= (mask[i] & 1) << i;
  return bits;
#endif
}

constexpr double inverse_factorial(int n) { return n ? inverse_factorial(n - 1) / n : 1; }

template <int Term, int Last, class V>
MLFF_INLINE V exp_series(V r) {
  constexpr auto coefficient = Element<V>(inverse_factorial(Term));
  if constexpr (Term == Last) return splat(coefficient);
  else return exp_series<Term + 1, Last>(r) * r + coefficient;
}

// e^x for x that does not overflow, as 2^n * e^r with |r| <= ln(2)/2. NaN stays NaN, and what
// would be subnormal becomes 0. A `Rough` result is good to 6e-5, which is enough beside bfloat16.
template <bool Rough = false, class V>
MLFF_INLINE V exp(V x) {
  using T = Element<V>;
  using Bits = Vec<std::make_unsigned_t<Element<Mask<V>>>>;
  constexpr bool single = sizeof(T) == 4;
  constexpr int mantissa = single ? 23 : 52, bias = single ? 127 : 1023;
  // Adding this rounds to an integer and leaves n + bias in the low bits.
  constexpr T rounder = T(3ull << (mantissa - 1)) + bias;
  const V biased = x * T(1.4426950408889634) + rounder;
  const V n = biased - rounder;
  // ln(2) in two parts; the first is short enough that its product with n is exact.
  const V r = Rough ? x - n * T(0.6931471805599453)
                    : x - n * T(0.693359375) - n * T(-2.1219444005469058e-4);
  const V result = exp_series < 0, Rough ? 4 : single ? 7 : 13 > (r)*V(Bits(biased) << mantissa);
  return x < T(single ? -87 : -708) ? V{} : result;
}

}  // namespace mlff::MLFF_ISA
