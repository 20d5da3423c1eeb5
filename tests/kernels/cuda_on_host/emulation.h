// Just enough of CUDA to run csrc/cuda on the host: a thread for each CUDA thread, real barriers,
// and shared memory that AddressSanitizer can see the ends of.
//
// It is strict where hardware may be forgiving: asynchronous copies land only when waited for,
// shared memory starts as NaN, and alignment rules are checked.
#pragma once

#include <pthread.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <thread>
#include <type_traits>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

using __half = _Float16;
struct __nv_bfloat16 {
  std::uint16_t bits;
  __nv_bfloat16() = default;
  __nv_bfloat16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

struct dim3 {
  unsigned x;
  explicit dim3(unsigned x = 1) : x(x) {}
};
inline thread_local dim3 threadIdx, blockIdx, gridDim;

namespace emulation {

constexpr int kMultiprocessors = 3, kBlocksEach = 1;

inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "CUDA rule broken: %s\n", rule);
  std::abort();
}

inline bool aligned(const void* pointer, int bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

struct Barrier {
  pthread_barrier_t barrier;
  explicit Barrier(unsigned count) { pthread_barrier_init(&barrier, nullptr, count); }
  ~Barrier() { pthread_barrier_destroy(&barrier); }
  void wait() { pthread_barrier_wait(&barrier); }
};

struct Warp {
  Barrier barrier{32};
  float values[2][32];  // shuffles alternate between the two, so each needs one barrier
};

struct Block {
  Barrier barrier;
  std::vector<Warp> warps;
  char* shared;

  Block(unsigned threads, std::size_t bytes)
      : barrier(threads), warps(threads / 32), shared((char*)std::aligned_alloc(128, bytes)) {
    std::memset(shared, 0xff, bytes);
  }
  ~Block() { std::free(shared); }
};

struct Copy {
  void* to;
  const void* from;
  std::size_t size;
};

inline thread_local Barrier* grid;
inline thread_local Block* block;
inline thread_local unsigned shuffles;
inline thread_local std::vector<Copy> uncommitted;
inline thread_local std::deque<std::vector<Copy>> committed;

}  // namespace emulation

inline char* shared_memory() { return emulation::block->shared; }
inline void __syncthreads() { emulation::block->barrier.wait(); }

inline float __shfl_xor_sync(unsigned mask, float value, int offset) {
  emulation::require(mask == 0xffffffff, "only whole warps shuffle here");
  emulation::Warp& warp = emulation::block->warps[threadIdx.x / 32];
  float* values = warp.values[emulation::shuffles++ % 2];
  values[threadIdx.x % 32] = value;
  warp.barrier.wait();
  return values[(threadIdx.x % 32) ^ offset];
}

inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t size) {
  emulation::require(emulation::aligned(to, size) && emulation::aligned(from, size),
                     "an asynchronous copy is aligned to its size");
  std::memset(to, 0xff, size);  // hardware may write at any time from now on
  emulation::uncommitted.push_back({to, from, size});
}
inline void __pipeline_commit() {
  emulation::committed.emplace_back().swap(emulation::uncommitted);
}
inline void __pipeline_wait_prior(std::size_t pending) {
  for (; emulation::committed.size() > pending; emulation::committed.pop_front())
    for (const auto& copy : emulation::committed.front())
      std::memcpy(copy.to, copy.from, copy.size);
}

namespace cooperative_groups {
struct grid_group {
  void sync() const { emulation::grid->wait(); }
};
inline grid_group this_grid() { return {}; }
}  // namespace cooperative_groups

// A lane holds 2 x 4 of the sums, and the two rows and four columns that they are made from.
namespace nvcuda::wmma {

struct matrix_a {};
struct matrix_b {};
struct accumulator {};
struct row_major {};
struct col_major {};
namespace precision {
struct tf32 {};
}  // namespace precision
enum layout_t { mem_row_major };

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16);
  static constexpr int num_elements = std::is_same_v<Use, accumulator> ? 8
                                      : std::is_same_v<Use, matrix_a>  ? 2 * K
                                                                       : 4 * K;
  float x[num_elements];
};

inline int lane_row() { return threadIdx.x % 32 / 4 * 2; }
inline int lane_col() { return threadIdx.x % 4 * 4; }

inline float __float_to_tf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x1000) & ~0x1fffu);
}

template <class T>
void require_layout(const T* data, unsigned step) {
  emulation::require(emulation::aligned(data, 32) && step * sizeof(T) % 16 == 0,
                     "a fragment starts at a multiple of 32 bytes, and its rows at one of 16");
}

template <class Fragment>
void fill_fragment(Fragment& fragment, float value) {
  for (float& x : fragment.x) x = value;
}

template <class Use, int K, class Element, class Layout, class T>
void load_matrix_sync(fragment<Use, 16, 16, K, Element, Layout>& to, const T* from, unsigned step) {
  require_layout(from, step);
  constexpr bool is_a = std::is_same_v<Use, matrix_a>;
  constexpr bool along_depth = is_a == std::is_same_v<Layout, row_major>;
  const int first = is_a ? lane_row() : lane_col();
  for (int i = 0; i < to.num_elements; ++i) {
    const int index = first + i / K, depth = i % K;
    to.x[i] = float(from[along_depth ? index * step + depth : depth * step + index]);
  }
}

template <class Sums, class A, class B>
void mma_sync(Sums& out, const A& a, const B& b, const Sums& in) {
  constexpr int depth = A::num_elements / 2;
  for (int i = 0; i < 8; ++i) {
    float sum = in.x[i];
    for (int k = 0; k < depth; ++k) sum += a.x[i / 4 * depth + k] * b.x[i % 4 * depth + k];
    out.x[i] = sum;
  }
}

template <class Sums>
void store_matrix_sync(float* to, const Sums& sums, unsigned step, layout_t) {
  require_layout(to, step);
  for (int i = 0; i < 8; ++i) to[(lane_row() + i / 4) * step + lane_col() + i % 4] = sums.x[i];
}

}  // namespace nvcuda::wmma

enum cudaError_t { cudaSuccess, cudaErrorCooperativeLaunchTooLarge, cudaErrorInvalidValue };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
using cudaStream_t = void*;

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "the emulated launch is invalid"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = emulation::kMultiprocessors;
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, std::size_t) {
  *blocks = emulation::kBlocksEach;
  return cudaSuccess;
}

template <class Argument>
cudaError_t cudaLaunchCooperativeKernel(void (*kernel)(Argument), dim3 blocks, dim3 threads,
                                        void** arguments, std::size_t shared, cudaStream_t) {
  static_assert(sizeof(Argument) <= 4096 && std::is_trivially_copyable_v<Argument>);
  if (blocks.x > emulation::kMultiprocessors * emulation::kBlocksEach)
    return cudaErrorCooperativeLaunchTooLarge;
  if (!blocks.x || threads.x % 32 || shared > 48 << 10) return cudaErrorInvalidValue;
  emulation::Barrier grid(blocks.x * threads.x);
  std::deque<emulation::Block> resident;
  std::vector<std::jthread> running;
  for (unsigned b = 0; b < blocks.x; ++b) {
    emulation::Block* block = &resident.emplace_back(threads.x, shared);
    for (unsigned t = 0; t < threads.x; ++t)
      running.emplace_back([=, &grid] {
        threadIdx.x = t, blockIdx.x = b, gridDim = blocks;
        emulation::grid = &grid, emulation::block = block;
        kernel(*static_cast<Argument*>(arguments[0]));
      });
  }
  return cudaSuccess;
}
