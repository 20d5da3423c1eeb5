// Types and integer helpers that every native kernel uses.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define MLFF_INLINE __host__ __device__ __forceinline__
#else
#define MLFF_INLINE inline __attribute__((always_inline))
#endif

namespace mlff {

using Index = std::int64_t;

// The numbering is shared with DTYPE_CODES in mlff_kernels/native.py.
enum class Dtype : int { f32, bf16, f16, f64 };

// What sums and scores are kept in.
MLFF_INLINE constexpr Dtype widened(Dtype dtype) {
  return dtype == Dtype::f64 ? dtype : Dtype::f32;
}

MLFF_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
MLFF_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }
MLFF_INLINE constexpr Index least(Index a, Index b) { return a < b ? a : b; }
MLFF_INLINE constexpr Index most(Index a, Index b) { return a > b ? a : b; }

}  // namespace mlff
