// The fastest that this CPU multiplies and reads. Built with -march=native by machine.py.
#ifdef __x86_64__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#else
constexpr int kLanes = 4, kChains = 12;
#endif
typedef float Vector __attribute__((vector_size(4 * kLanes)));
volatile float source = 1e-3f, sink;

template <class Step>
double operations(long steps, int threads, Step step) {
#pragma omp parallel num_threads(threads)
  {
    Vector sums[kChains], factor = Vector{} + source;
    for (Vector& sum : sums) sum = Vector{} + source;
    for (long i = 0; i < steps; ++i) {
#pragma GCC unroll 24
      for (Vector& sum : sums) sum = step(sum, factor);
    }
    for (Vector& sum : sums) sink = sum[0] + sum[kLanes - 1];
  }
  return 2.0 * steps * threads * kChains * kLanes;
}

// Each returns the operations that it did.
extern "C" double multiply_float32(long steps, int threads) {
  return operations(steps, threads, [](Vector sum, Vector x) { return sum * x + x; });
}

extern "C" double multiply_bfloat16(long steps, int threads) {
#ifdef __AVX512BF16__
  return 2 * operations(steps, threads, [](Vector sum, Vector x) {
           return _mm512_dpbf16_ps(sum, __m512bh(x), __m512bh(x));
         });
#else
  return multiply_float32(steps, threads);
#endif
}

extern "C" void read_all(const Vector* data, long bytes, long passes, int threads) {
#pragma omp parallel num_threads(threads)
  for (long pass = 0; pass < passes; ++pass) {
    Vector sums[8] = {};
#pragma omp for schedule(static) nowait
    for (long i = 0; i < bytes / long(sizeof sums); ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < 8; ++j) sums[j] += data[8 * i + j];
    }
    for (Vector& sum : sums) sink = sum[0] + sum[kLanes - 1];
  }
}
