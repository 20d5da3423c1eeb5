// The threads of one kernel call, and their scratch memory.
#pragma once

#include <algorithm>
#include <vector>

#include "convert.h"
#include "openmp.h"
#include "workspace.h"

namespace mlff::MLFF_ISA {

// One thread for a product that is over before others could wake, otherwise all of them: libgomp
// ends the threads that a smaller team leaves out, and PyTorch would have to start them again.
// Reading the right operand counts as a few more rows.
inline int team_size(int threads, Index rows, Index depth, Index cols) {
  return double(rows + 8) * depth * cols < 1.5e6 ? 1 : threads;
}

struct Range {
  Index begin, size;
  Index end() const { return begin + size; }
};

// Part `index` of `total` items cut into `parts` nearly equal runs of whole `unit`s.
inline Range share(Index total, Index unit, Index parts, Index index) {
  const Index units = ceil_div(total, unit), begin = least(total, units * index / parts * unit);
  return {begin, least(total, units * (index + 1) / parts * unit) - begin};
}

// make(0) to make(count - 1): what each job needs, made before the threads start.
template <class Make>
auto make_each(Index count, Make make) {
  std::vector<decltype(make(0))> all;
  all.reserve(count);
  for (Index index = 0; index < count; ++index) all.push_back(make(index));
  return all;
}

inline void expect_fresh(const Matrix& output) { mlff::expect_fresh(output.data, output.bytes()); }

template <class Real>
Rows<Real> take_rows(Workspace& workspace, Index rows, Index cols) {
  const Index step = Rows<Real>::step_for(cols);
  return {workspace.take<Real>(rows * step), step};
}

template <class Real>
void fill_rows(Rows<Real> to, Index rows, Real value) {
  std::fill_n(to.data, rows * to.step, value);
}

// A matrix of one row in the compute type, with zeros up to a whole vector.
template <class Real>
const Real* padded_copy(Workspace& workspace, const Matrix& row) {
  const Rows<Real> copy = take_rows<Real>(workspace, 1, row.cols);
  read_rows(row, copy);
  return copy.data;
}

// A block of scratch rows for each thread.
template <class T>
class PerThread {
 public:
  PerThread(Workspace& workspace, int threads, Index rows, Index cols)
      : all_(take_rows<T>(workspace, threads * rows, cols)), rows_(rows) {}

  Rows<T> of(int thread) const { return all_.from(thread * rows_); }
  Rows<T> mine() const { return of(omp_get_thread_num()); }
  void fill(int threads, T value) const { fill_rows(all_, threads * rows_, value); }
  // Adds the threads' blocks in their order, so that the sum repeats.
  void write_sum(int threads, const Matrix& to) const {
    for (int thread = 1; thread < threads; ++thread)
      add_rows(of(thread).view(to.rows, to.cols), of(0));
    write_rows(to, of(0));
  }

 private:
  Rows<T> all_;
  Index rows_;
};

}  // namespace mlff::MLFF_ISA
