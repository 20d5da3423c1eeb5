// Runs code on PyTorch's own threads.
//
// These are the calls that g++ makes of `#pragma omp`. clang would call LLVM's runtime instead,
// whose threads would then spin on the cores that PyTorch's need. LLVM's and Intel's runtimes
// answer to these names too, so they serve whichever one PyTorch has loaded.
#pragma once

#include "../common/basics.h"

extern "C" {
void GOMP_parallel(void (*function)(void*), void* data, unsigned threads, unsigned flags) noexcept;
void GOMP_barrier() noexcept;
int omp_get_thread_num() noexcept;
int omp_get_num_threads() noexcept;
}

namespace mlff::MLFF_ISA {

// Every thread of a team of up to `threads` calls body(), which must not throw.
template <class Body>
void in_team(int threads, Body body) {
  GOMP_parallel([](void* data) noexcept { (*static_cast<Body*>(data))(); }, &body, threads, 0);
}

inline void wait_for_team() { GOMP_barrier(); }

// Calls body(index) for this thread's run of 0 to count - 1, and does not wait for the others.
template <class Body>
MLFF_INLINE void share_out(Index count, Body body) {
  const Index thread = omp_get_thread_num(), threads = omp_get_num_threads();
  const Index each = count / threads, extra = count % threads;
  const Index begin = thread * each + least(thread, extra), end = begin + each + (thread < extra);
  for (Index index = begin; index < end; ++index) body(index);
}

}  // namespace mlff::MLFF_ISA
