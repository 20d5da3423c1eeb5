// One block multiplies one 64 x 64 tile through shared memory.
#pragma once

#include <type_traits>

#include "device.cuh"

namespace mlff::cuda {

namespace wmma = nvcuda::wmma;

constexpr int kTile = 64, kDepth = 32;
constexpr int kSharedBytes = 40 << 10;
constexpr int kResultStep = kTile + 4;

// kTile x kDepth values of an operand in shared memory, in the order they have in global memory:
// with AlongDepth, the summed dimension is the contiguous one. Lines are padded by one 16-byte
// vector, so that they start in different banks.
template <class T, bool AlongDepth>
struct Slab {
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kLines = AlongDepth ? kTile : kDepth, kLength = AlongDepth ? kDepth : kTile;
  static constexpr int kStep = kLength + kVector;
  static constexpr int kSize = kTile * (kDepth + kVector);  // the larger of the two layouts

  T* data;

  __device__ __forceinline__ const T* at(int index, int depth) const {
    return data + (AlongDepth ? index * kStep + depth : depth * kStep + index);
  }

  // Starts to copy m[first..., depth...], with zeros outside m.
  __device__ __forceinline__ void fetch(const Matrix& m, Index first, Index depth) const {
    const Index step = AlongDepth ? m.row_step : m.col_step;
    const int lines = least(kLines, AlongDepth ? m.rows - first : m.cols - depth);
    const int length = least(kLength, AlongDepth ? m.cols - depth : m.rows - first);
    const T* corner = &element<T>(m, first, depth);
    const bool aligned = reinterpret_cast<Address>(corner) % 16 == 0 && step % kVector == 0;
#pragma unroll
    for (int pass = 0; pass < kTile * kDepth / kVector / kThreads; ++pass) {
      const int i = (pass * kThreads + threadIdx.x) * kVector;
      const int line = i / kLength, offset = i % kLength;
      const int count = line < lines ? length - offset : 0;
      const T* from = corner + line * step + offset;
      T* to = data + line * kStep + offset;
      if (aligned && count >= kVector) {
        __pipeline_memcpy_async(to, from, 16);
      } else {
#pragma unroll
        for (int j = 0; j < kVector; ++j) to[j] = j < count ? from[j] : T(0.f);
      }
    }
  }
};

// A tile's sums on tensor cores: each warp has a quarter, as 2 x 2 fragments.
template <class Stored>
struct TensorCoreSums {
  using T = Stored;
  static constexpr bool kTf32 = std::is_same_v<T, float>;
  static constexpr int kStride = kTf32 ? 8 : 16;
  template <class Use, class Layout>
  using Operand = wmma::fragment<Use, 16, 16, kStride,
                                 std::conditional_t<kTf32, wmma::precision::tf32, T>, Layout>;

  wmma::fragment<wmma::accumulator, 16, 16, kStride, float> sums[2][2];

  __device__ __forceinline__ TensorCoreSums() {
#pragma unroll
    for (int i = 0; i < 4; ++i) wmma::fill_fragment(sums[i / 2][i % 2], 0.f);
  }
  static __device__ __forceinline__ int row(int i) { return threadIdx.x / kWarp / 2 * 32 + i * 16; }
  static __device__ __forceinline__ int col(int j) { return threadIdx.x / kWarp % 2 * 32 + j * 16; }

  template <class Fragment>
  static __device__ __forceinline__ void load(Fragment& fragment, const T* from, int step) {
    wmma::load_matrix_sync(fragment, from, step);
    if constexpr (kTf32) {
#pragma unroll
      for (int i = 0; i < fragment.num_elements; ++i)
        fragment.x[i] = wmma::__float_to_tf32(fragment.x[i]);
    }
  }

  template <bool A, bool B>
  __device__ __forceinline__ void add(Slab<T, A> a, Slab<T, B> b) {
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += kStride) {
      Operand<wmma::matrix_a, std::conditional_t<A, wmma::row_major, wmma::col_major>> left[2];
      Operand<wmma::matrix_b, std::conditional_t<B, wmma::col_major, wmma::row_major>> right[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load(left[i], a.at(row(i), depth), a.kStep);
        load(right[i], b.at(col(i), depth), b.kStep);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        wmma::mma_sync(sums[i / 2][i % 2], left[i / 2], right[i % 2], sums[i / 2][i % 2]);
    }
  }

  __device__ __forceinline__ void store(float* result) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      wmma::store_matrix_sync(result + row(i / 2) * kResultStep + col(i % 2), sums[i / 2][i % 2],
                              kResultStep, wmma::mem_row_major);
  }
};

// A tile's sums in full float32: each thread has 4 x 8 of them, interleaved with its neighbours'.
struct Float32Sums {
  using T = float;

  float sums[4][8] = {};

  static __device__ __forceinline__ int row(int i) { return threadIdx.x / 8 + i * 16; }
  static __device__ __forceinline__ int col(int j) { return threadIdx.x % 8 + j * 8; }

  template <bool A, bool B>
  __device__ __forceinline__ void add(Slab<T, A> a, Slab<T, B> b) {
#pragma unroll 4
    for (int depth = 0; depth < kDepth; ++depth) {
#pragma unroll
      for (int i = 0; i < 32; ++i)
        sums[i / 8][i % 8] += *a.at(row(i / 8), depth) * *b.at(col(i % 8), depth);
    }
  }

  __device__ __forceinline__ void store(float* result) const {
#pragma unroll
    for (int i = 0; i < 32; ++i) result[row(i / 8) * kResultStep + col(i % 8)] = sums[i / 8][i % 8];
  }
};

// The tile at (row, col) of a * b', summed over [begin, end) of the columns that a and b share.
// The result is in shared memory, rows kResultStep apart, until the block's next barrier.
template <class Sums, bool A, bool B>
__device__ const float* multiply_tile(const Matrix& a, const Matrix& b, Index row, Index col,
                                      Index begin, Index end) {
  using T = typename Sums::T;
  constexpr int size = Slab<T, A>::kSize, stages = kSharedBytes / (2 * size * sizeof(T));
  static_assert(stages >= 2 && kTile * kResultStep * sizeof(float) <= kSharedBytes);
  T* const shared = reinterpret_cast<T*>(shared_memory());
  const auto left = [&](int step) { return Slab<T, A>{shared + step % stages * 2 * size}; };
  const auto right = [&](int step) { return Slab<T, B>{left(step).data + size}; };
  const int steps = ceil_div(end - begin, kDepth);

  Sums sums;
  // Each pass fetches the slabs that are stages - 1 steps ahead of the ones that it multiplies.
  for (int step = 1 - stages; step < steps; ++step) {
    __pipeline_wait_prior(stages - 2);
    __syncthreads();  // this step's slabs have landed, and the last step's are free
    if (const int ahead = step + stages - 1; ahead < steps) {
      left(ahead).fetch(a, row, begin + Index(ahead) * kDepth);
      right(ahead).fetch(b, col, begin + Index(ahead) * kDepth);
    }
    __pipeline_commit();
    if (step >= 0) sums.add(left(step), right(step));
  }
  __syncthreads();  // the result overwrites the slabs
  float* const result = reinterpret_cast<float*>(shared);
  sums.store(result);
  __syncthreads();  // threads read what other warps stored
  return result;
}

}  // namespace mlff::cuda
