// top_classes: each row's k best scores, picked from the tiles of the product as they finish.
//
// Of equal scores the lower class wins. One that is not finite comes first, as NaN does in
// torch.topk: it is ranked as infinity, and written as NaN.
#pragma once

#include <algorithm>
#include <limits>

#include "features.h"
#include "product.h"

namespace mlff::MLFF_ISA {

template <class Real>
constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

template <class Real>
MLFF_INLINE void write_ranked(const TopClasses& call, Index row, Index place, Real score,
                              Index label) {
  const Index at = row * call.scores.cols + place;
  static_cast<Real*>(call.scores.data)[at] =
      score < kInfinity<Real> ? score : std::numeric_limits<Real>::quiet_NaN();
  call.classes[at] = label;
}

// Both kinds of shortlist are offered a vector of rows at a time, each thread's classes in rising
// order. This one keeps k scores in order, and inserts into all of those rows at once.
template <class Real>
class FewBest {
  using V = Vec<Real>;
  using Label = Element<Mask<V>>;

 public:
  static constexpr Index kMost = 32;

  FewBest(Workspace& workspace, int threads, const TopClasses& call)
      : k_(call.scores.cols),
        scores_(workspace, threads, k_, call.samples),
        labels_(workspace, threads, k_, call.samples) {
    scores_.fill(threads, -kInfinity<Real>);
  }

  MLFF_INLINE void offer(int thread, Index row, V scores, Index label) const {
    insert(thread, row, scores, splat(Label(label)));
  }

  void write(const TopClasses& call, int threads, Index row) const {
    for (int thread = 1; thread < threads; ++thread)
      for (Index i = 0; i < k_; ++i)
        insert(0, row, load(scores_.of(thread)[i] + row), load(labels_.of(thread)[i] + row));
    for (const Index end = least(row + kLanes<Real>, call.samples); row < end; ++row)
      for (Index i = 0; i < k_; ++i)
        write_ranked(call, row, i, scores_.of(0)[i][row], labels_.of(0)[i][row]);
  }

 private:
  MLFF_INLINE void insert(int thread, Index row, V scores, Vec<Label> labels) const {
    const Rows<Real> best = scores_.of(thread).from(0, row);
    if (!lane_bits(scores > load(best[k_ - 1]))) return;
    const Rows<Label> classes = labels_.of(thread).from(0, row);
    Mask<V> moving{};
    for (Index i = 0, k = k_; i < k; ++i) {
      const V old_scores = load(best[i]);
      const Vec<Label> old_labels = load(classes[i]);
      moving |= scores > old_scores;
      store(best[i], moving ? scores : old_scores);
      store(classes[i], moving ? labels : old_labels);
      scores = moving ? old_scores : scores;
      labels = moving ? old_labels : labels;
    }
  }

  Index k_;
  PerThread<Real> scores_;
  PerThread<Label> labels_;
};

// Appends what beats a row's floor. When 2k have gathered, the k best stay, and set the floor.
template <class Real>
class ManyBest {
  struct Candidate {
    Real score;
    Index label;

    bool operator<(const Candidate& other) const {
      return score != other.score ? score > other.score : label < other.label;
    }
  };

 public:
  ManyBest(Workspace& workspace, int threads, const TopClasses& call)
      : threads_(threads),
        k_(call.scores.cols),
        lists_(workspace.take<Candidate>(call.samples * threads * 2 * k_)),
        sizes_(workspace, threads, 1, call.samples),
        floors_(workspace, threads, 1, call.samples) {
    sizes_.fill(threads, 0);
    floors_.fill(threads, kInfinity<Real>);  // closes the lanes past the last row
    for (int thread = 0; thread < threads; ++thread)
      std::fill_n(floors_.of(thread).data, call.samples, -kInfinity<Real>);
  }

  MLFF_INLINE void offer(int thread, Index row, Vec<Real> scores, Index label) const {
    Real* const floors = floors_.of(thread).data + row;
    for (unsigned better = lane_bits(scores > load(floors)); better; better &= better - 1) {
      const int lane = __builtin_ctz(better);
      Candidate* const list = list_of(thread, row + lane);
      Index& size = sizes_.of(thread).data[row + lane];
      list[size++] = {scores[lane], label};
      if (size < 2 * k_) continue;
      std::nth_element(list, list + k_ - 1, list + size);
      size = k_;
      floors[lane] = list[k_ - 1].score;
    }
  }

  // A row's lists lie side by side, and become one.
  void write(const TopClasses& call, int threads, Index row) const {
    for (const Index end = least(row + kLanes<Real>, call.samples); row < end; ++row) {
      Candidate *const all = list_of(0, row), *last = all;
      for (int thread = 0; thread < threads; ++thread)
        for (Index i = 0; i < sizes_.of(thread).data[row]; ++i) *last++ = list_of(thread, row)[i];
      std::nth_element(all, all + k_ - 1, last);
      std::sort(all, all + k_);
      for (Index i = 0; i < k_; ++i) write_ranked(call, row, i, all[i].score, all[i].label);
    }
  }

 private:
  Candidate* list_of(int thread, Index row) const {
    return lists_ + (row * threads_ + thread) * 2 * k_;
  }

  Index threads_, k_;
  Candidate* lists_;
  PerThread<Index> sizes_;
  PerThread<Real> floors_;
};

// A sample's feature at length 1 or, with a centre, the sum of dw * F / |F|, which scores as DF.
template <class Real>
void write_ranked_row(const TopClasses& call, Index sample, const Real* center, Rows<Real> row) {
  const Index d = call.features.cols;
  std::fill_n(row.data, round_up(d, kLanes<Real>), 0);
  for (Index level = 0; level < call.levels; ++level) {
    const Matrix values = call.features.row_range(sample * call.levels + level, 1);
    with_data<Real>(values, [&](auto* data) MLFF_LAMBDA {
      const Measures<Real> feature = measure(data, center, d);
      add_rows(values, row, feature.dw * feature.inverse);
    });
  }
}

// Scores are computed as classes x samples, as in the losses.
template <class E, class Shortlist>
void rank(const TopClasses& call, int available) {
  using Real = typename E::Real;
  const Matrix& weight = call.class_weight;
  const Index samples = call.samples, d = weight.cols;
  const int threads = team_size(available, weight.rows, d, most(samples, kLanes<Real>));

  Workspace workspace;
  const Real* center = call.center ? padded_copy<Real>(workspace, call.center) : nullptr;
  const Rows<Real> rows = take_rows<Real>(workspace, samples, d);
  const Panels<E> panels(workspace, rows.view(samples, d).transposed(), true);
  const Shortlist shortlist(workspace, threads, call);
  const auto products = make_each(threads, [&](int) { return Product<E>(workspace, panels); });

  in_team(threads, [&] {
    const int thread = omp_get_thread_num();
    share_out(samples, [&](Index i) { write_ranked_row(call, i, center, rows.from(i)); });
    wait_for_team();
    panels.pack_as_team();
    const Blocks blocks(share(weight.rows, kTileRows, omp_get_num_threads(), thread));
    for (Index index = 0; index < blocks.count; ++index) {
      const Range classes = blocks[index];
      const Matrix block = weight.row_range(classes.begin, classes.size);
      Real inverse[kBlockRows];
      inverse_norms(block, inverse);
      Lookahead lookahead;
      lookahead.add_rows(weight, classes.end(), kBlockRows);
      products[thread].multiply(block, panels, {}, lookahead, [&](const Tile<Real>& tile) {
        for (Index col = 0; col < tile.cols; col += kLanes<Real>)
          for (Index i = 0; i < tile.rows; ++i) {
            const Vec<Real> scores = load(tile.values[i] + col) * inverse[tile.row + i];
            const Vec<Real> ranked = scores > -kInfinity<Real> ? scores : splat(kInfinity<Real>);
            shortlist.offer(thread, tile.col + col, ranked, classes.begin + tile.row + i);
          }
      });
    }
    wait_for_team();
    share_out(ceil_div(samples, kLanes<Real>),
              [&](Index vector) { shortlist.write(call, threads, vector * kLanes<Real>); });
  });
}

template <class E>
void top_classes(const TopClasses& call, int available) {
  using Real = typename E::Real;
  if (call.scores.cols <= FewBest<Real>::kMost) return rank<E, FewBest<Real>>(call, available);
  rank<E, ManyBest<Real>>(call, available);
}

}  // namespace mlff::MLFF_ISA
