// The threads of one kernel call, and their scratch memory.
#pragma once

#include <omp.h>

#include "convert.h"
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

// The threads that work on one product together: the whole team, or one thread by itself.
// Crews that work at the same time have different numbers.
struct Crew {
  int number, rank, size;

  static Crew team() { return {0, omp_get_thread_num(), omp_get_num_threads()}; }
  static Crew alone(int number) { return {number, 0, 1}; }
  Range my_share(Index tasks) const { return share(tasks, 1, size, rank); }
  void wait() const {
    if (size > 1) {
#pragma omp barrier
    }
  }
};

// The team touches a large output, so that no two threads fault on one huge page and both clear it.
inline void fault_in(const Matrix& output) {
  const Index pages = output ? output.rows * output.cols * output.item_size() / kHugePage : 0;
  if (pages < 8) return;  // malloc mostly reuses smaller blocks, which are resident
#pragma omp single
  prefer_huge_pages(output.data, output.rows * output.cols * output.item_size());
#pragma omp for schedule(static)
  for (Index page = 0; page < pages; ++page) static_cast<char*>(output.data)[page * kHugePage] = 0;
}

template <class Real>
Rows<Real> take_rows(Workspace& workspace, Index rows, Index cols) {
  const Index step = Rows<Real>::step_for(cols);
  return {workspace.take<Real>(rows * step), step};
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
  void fill(int threads, T value) const {
    for (Index i = 0; i < threads * rows_ * all_.step; ++i) all_.data[i] = value;
  }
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
