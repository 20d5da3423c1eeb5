// The host's side of a launch.
#pragma once

#include <stdexcept>
#include <string>

#include "api.h"
#include "tile.cuh"

namespace mlff::cuda {

inline void check(cudaError_t error, const char* step) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or the next caller would see it too
  throw std::runtime_error(std::string("CUDA failed to ") + step + ": " +
                           cudaGetErrorString(error));
}

inline int multiprocessors(int device) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device), "query the device");
  return count;
}

// Lays out blocks in the memory that Python allocated; with a base of 0 it only adds up their size.
struct Workspace {
  Address base;
  Index used = 0;

  template <class T>
  T* take(Index count) {
    const Address address = base + used;
    used += round_up(count * sizeof(T), 256);
    return reinterpret_cast<T*>(address);
  }
};

// The launch is cooperative: all blocks are resident together, so they can wait for each other
// between a kernel's phases, where separate kernels would each pay for a launch.
template <class Plan>
void launch_grid(void (*kernel)(Plan), Plan plan, Index tasks, const Launch& launch) {
  check(cudaSetDevice(launch.device), "select the device");
  int resident = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kThreads, kSharedBytes),
        "load the kernel");
  const unsigned blocks = least(tasks, resident * multiprocessors(launch.device));
  void* arguments[] = {&plan};
  check(cudaLaunchCooperativeKernel(kernel, dim3(blocks), dim3(kThreads), arguments, kSharedBytes,
                                    reinterpret_cast<cudaStream_t>(launch.stream)),
        "launch the kernel");
}

template <class Sums>
struct SumsTag {
  using type = Sums;
};

// Calls body with a tag for the sums that products in `dtype` use.
template <class Body>
void with_sums(Dtype dtype, bool tf32, Body body) {
  if (dtype == Dtype::f16) body(SumsTag<TensorCoreSums<__half>>{});
  else if (dtype == Dtype::bf16) body(SumsTag<TensorCoreSums<__nv_bfloat16>>{});
  else if (tf32) body(SumsTag<TensorCoreSums<float>>{});
  else body(SumsTag<Float32Sums>{});
}

}  // namespace mlff::cuda
