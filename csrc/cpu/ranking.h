// top_classes: each row's k best scores, picked from the tiles of the product as they finish.
#pragma once

#include <algorithm>
#include <limits>

#include "cosines.h"

namespace mlff::MLFF_ISA {

template <class Real>
struct Candidate {
  Real score;
  Index label;

  // Better ones come first. NaN is best, as in torch.topk, and of equals the lower class.
  bool operator<(const Candidate& other) const {
    if (score > other.score) return true;
    if (score < other.score) return false;
    const bool nan = score != score, other_nan = other.score != other.score;
    return nan == other_nan ? label < other.label : nan;
  }
};

// The k best candidates that one thread has seen for each row, in no order, among some worse ones.
template <class Real>
class Shortlists {
 public:
  Shortlists(Workspace& workspace, int threads, Index rows, Index k)
      : threads_(threads),
        k_(k),
        room_(k <= kFew ? k : 2 * k),
        lists_(workspace.take<Candidate<Real>>(threads * rows * room_)),
        sizes_(workspace, threads, 1, rows),
        floors_(workspace, threads, 1, rows) {
    sizes_.fill(threads, 0);
    floors_.fill(threads, std::numeric_limits<Real>::quiet_NaN());
  }

  // For each row, a score that is not worth offering. At first it is NaN, which nothing is below.
  const Real* floors(int thread) const { return floors_.of(thread).data; }

  MLFF_INLINE void offer(int thread, Index row, Candidate<Real> candidate) const {
    Candidate<Real>* const list = list_of(thread, row);
    Index& size = sizes_.of(thread).data[row];
    Real& floor = floors_.of(thread).data[row];
    if (k_ <= kFew) {
      if (size == k_ && !(candidate < list[k_ - 1])) return;
      Index place = size < k_ ? size++ : k_ - 1;
      for (; place > 0 && candidate < list[place - 1]; --place) list[place] = list[place - 1];
      list[place] = candidate;
      if (size == k_) floor = list[k_ - 1].score;
      return;
    }
    list[size++] = candidate;
    if (size < room_) return;
    std::nth_element(list, list + k_ - 1, list + size);
    size = k_;
    floor = list[k_ - 1].score;
  }

  // A row's k best over all threads, in order. Its lists lie side by side, and become one.
  const Candidate<Real>* merge(Index row) const {
    Candidate<Real>* const all = list_of(0, row);
    Index size = sizes_.of(0).data[row];
    for (int thread = 1; thread < threads_; ++thread)
      for (Index i = 0; i < sizes_.of(thread).data[row]; ++i) all[size++] = list_of(thread, row)[i];
    std::nth_element(all, all + k_ - 1, all + size);
    std::sort(all, all + k_);
    return all;
  }

 private:
  static constexpr Index kFew = 16;  // up to so many are kept in order, which is quicker for them

  Candidate<Real>* list_of(int thread, Index row) const {
    return lists_ + (row * threads_ + thread) * room_;
  }

  Index threads_, k_, room_;
  Candidate<Real>* lists_;
  PerThread<Index> sizes_;
  PerThread<Real> floors_;
};

template <class E>
void top_classes(const Ranking& call, int available) {
  using Real = typename E::Real;
  const Matrix& weight = call.class_weight;
  const Index rows = call.rows.rows, k = call.scores.cols;
  const int threads = team_size(available, weight.rows, weight.cols, most(rows, kLanes<Real>));

  Workspace workspace;
  const Cosines<E> cosines(workspace, threads, call.rows, weight);
  const Shortlists<Real> shortlists(workspace, threads, rows, k);

#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    const Real* const floors = shortlists.floors(thread);
    cosines.run([&](const Tile<Real>& tile, const Real* factor) {
      for (Index col = 0; col < tile.cols; col += kLanes<Real>) {
        const Index row = tile.col + col;
        const unsigned real_rows = lane_bits(first_lanes<Real>(tile.cols - col));
        for (Index i = 0; i < tile.rows; ++i) {
          const Vec<Real> scores = load(tile.values[i] + col) * factor[i];
          unsigned better = ~lane_bits(scores <= load(floors + row)) & real_rows;
          for (; better; better &= better - 1) {
            const int lane = __builtin_ctz(better);
            shortlists.offer(thread, row + lane, {scores[lane], tile.row + i});
          }
        }
      }
    });
#pragma omp barrier
#pragma omp for schedule(static) nowait
    for (Index row = 0; row < rows; ++row) {
      const Candidate<Real>* best = shortlists.merge(row);
      for (Index i = 0; i < k; ++i) {
        static_cast<Real*>(call.scores.data)[row * k + i] = best[i].score;
        call.classes[row * k + i] = best[i].label;
      }
    }
  }
}

}  // namespace mlff::MLFF_ISA
