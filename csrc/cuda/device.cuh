// The block size and the few device helpers that every kernel uses.
#pragma once

#ifdef __CUDACC__  // otherwise tests/kernels/cuda_on_host/emulation.h stands in for these
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <mma.h>

__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}
#endif

#include "../common/matrix.h"

namespace mlff::cuda {

constexpr int kWarp = 32, kWarps = 4, kThreads = kWarp * kWarps;

template <class T>
__device__ __forceinline__ T& element(const Matrix& m, Index row, Index col) {
  return static_cast<T*>(m.data)[row * m.row_step + col * m.col_step];
}

// The sum over each aligned group of `lanes` lanes, a power of two. The whole warp must call it.
__device__ __forceinline__ float group_sum(float value, int lanes) {
  for (int offset = lanes / 2; offset; offset /= 2)
    value += __shfl_xor_sync(0xffffffff, value, offset);
  return value;
}

// Partial sums [count, rows, cols] of a matrix, which are added in a fixed order.
struct Partials {
  float* data;
  Index count, rows, cols;

  __device__ __forceinline__ float& at(Index part, Index row, Index col) const {
    return data[(part * rows + row) * cols + col];
  }
  __device__ __forceinline__ float sum(Index row, Index col) const {
    float total = 0;
#pragma unroll 8
    for (Index part = 0; part < count; ++part) total += at(part, row, col);
    return total;
  }
  // Run by the whole grid.
  template <class T>
  __device__ void store_sums(const Matrix& out) const {
    const Index threads = Index(gridDim.x) * kThreads;
    for (Index i = Index(blockIdx.x) * kThreads + threadIdx.x; i < rows * cols; i += threads)
      element<T>(out, i / cols, i % cols) = T(sum(i / cols, i % cols));
  }
};

}  // namespace mlff::cuda
