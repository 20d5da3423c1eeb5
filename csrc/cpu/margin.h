// class_scores, forward and backward: each row's score for its own class, and the log-sum-exp of
// its scaled scores for all the others.
#pragma once

#include <cmath>
#include <limits>

#include "cosines.h"
#include "product_gradients.h"

namespace mlff::MLFF_ISA {

// The labels as lanes to compare with a class: -1 for one that names no class.
template <class Real>
class Labels {
  using Label = Element<Mask<Vec<Real>>>;

 public:
  Labels(Workspace& workspace, const ScoreInputs& call) {
    const Index count = call.rows.rows, padded = round_up(count, kLanes<Real>);
    labels_ = workspace.take<Label>(padded);
    for (Index i = 0; i < padded; ++i) {
      const Index label = i < count ? call.labels[i] : -1;
      labels_[i] = label >= 0 && label < call.class_weight.rows ? label : -1;
    }
  }

  MLFF_INLINE Mask<Vec<Real>> equal(Index first_row, Index label) const {
    return load(labels_ + first_row) == Label(label);
  }

 private:
  Label* labels_;
};

template <class E>
void scores_forward(const ScoreForward& call, int available) {
  using Real = typename E::Real;
  using V = Vec<Real>;
  const Matrix& weight = call.class_weight;
  const Index rows = call.rows.rows;
  const int threads = team_size(available, weight.rows, weight.cols, rows);
  const Real scale = call.scale, lowest = std::numeric_limits<Real>::lowest();
  const Real infinity = std::numeric_limits<Real>::infinity();

  Workspace workspace;
  const Labels<Real> labels(workspace, call);
  const Cosines<E> cosines(workspace, threads, call.rows, weight);
  // For each row, over the classes that a thread has seen: the sum of exp(score - peak).
  const PerThread<Real> peaks(workspace, threads, 1, rows), sums(workspace, threads, 1, rows);
  const PerThread<Real> targets(workspace, threads, 1, rows);
  peaks.fill(threads, lowest);
  sums.fill(threads, 0);
  targets.fill(threads, 0);

#pragma omp parallel num_threads(threads)
  {
    Real *const peak = peaks.mine().data, *const sum = sums.mine().data;
    Real* const target = targets.mine().data;
    cosines.run([&](const Tile<Real>& tile, const Real* factor) {
      if (!tile.col)
        std::memcpy(call.inverse_norms.at(0, tile.row), factor, tile.rows * sizeof(Real));
      for (Index col = 0; col < tile.cols; col += kLanes<Real>) {
        const Index row = tile.col + col;
        V scores[kTileRows], own = load(target + row), top = load(peak + row);
        MLFF_UNROLL
        for (int i = 0; i < kTileRows; ++i) {
          scores[i] = splat(-infinity);
          if (i >= tile.rows) continue;
          const V cosine = load(tile.values[i] + col) * factor[i];
          const auto is_target = labels.equal(row, tile.row + i);
          own = is_target ? cosine : own;
          scores[i] = is_target ? scores[i] : cosine * scale;
          top = scores[i] > top ? scores[i] : top;
        }
        V total = load(sum + row) * exp(load(peak + row) - top);
        MLFF_UNROLL
        for (int i = 0; i < kTileRows; ++i) total += exp(scores[i] - top);
        store(sum + row, total);
        store(peak + row, top);
        store(target + row, own);
      }
    });
  }

  Real *peak = peaks.of(0).data, *sum = sums.of(0).data;
  for (int thread = 1; thread < threads; ++thread) {
    for (Index row = 0; row < rows; row += kLanes<Real>) {
      const V a = load(peak + row), b = load(peaks.of(thread).data + row), top = a > b ? a : b;
      store(sum + row,
            load(sum + row) * exp(a - top) + load(sums.of(thread).data + row) * exp(b - top));
      store(peak + row, top);
    }
  }
  for (Index row = 0; row < rows; ++row) sum[row] = peak[row] + std::log(sum[row]);
  write_rows(call.lse, sums.of(0));
  targets.write_sum(threads, call.target);
}

template <class E>
void scores_backward(const ScoreBackward& call, int available) {
  using Real = typename E::Real;
  using V = Vec<Real>;
  const Matrix &weight = call.class_weight, right = call.rows.transposed();
  const int threads = team_size(available, 3 * weight.rows, weight.cols, right.cols);
  const Real scale = call.scale;
  const Real* inverse_norm = static_cast<const Real*>(call.inverse_norms.data);

  Workspace workspace;
  const Labels<Real> labels(workspace, call);
  const Product<E> product(workspace, threads, right, 1);
  const ProductGradients<E> gradients(workspace, threads, weight, right, call.grad_class_weight,
                                      call.grad_rows.transposed());
  const Real* lse = padded_copy<Real>(workspace, call.lse);
  const Real* grad_lse = padded_copy<Real>(workspace, call.grad_lse);
  const Real* grad_target = padded_copy<Real>(workspace, call.grad_target);
  // Normalising a class weight w takes radial * w from its gradient.
  Real* radial = workspace.take<Real>(weight.rows);

  const auto fill = [&](Range classes, Rows<Real> grad_products) {
    V along[kBlockRows] = {};
    const auto finish = [&](const Tile<Real>& tile) {
      for (Index i = 0; i < tile.rows; ++i) {
        const Index label = classes.begin + tile.row + i;
        const Real factor = inverse_norm[label];
        V sum = along[tile.row + i];
        for (Index col = 0; col < tile.cols; col += kLanes<Real>) {
          const Index row = tile.col + col;
          const V cosine = load(tile.values[i] + col) * factor;
          const V other = load(grad_lse + row) * scale * exp(cosine * scale - load(lse + row));
          const V grad = labels.equal(row, label) ? load(grad_target + row) : other;
          sum += grad * cosine;
          store(tile.values[i] + col, grad * factor);
        }
        along[tile.row + i] = sum;
      }
    };
    product.multiply_block(weight.row_range(classes.begin, classes.size), grad_products, {},
                           rows_ahead(weight, classes.end(), kBlockRows), finish);
    for (Index i = 0, label = classes.begin; i < classes.size; ++i, ++label)
      radial[label] = sum_lanes(along[i]) * inverse_norm[label] * inverse_norm[label];
  };
  const auto amend = [&](const Tile<Real>& tile) {
    for (Index i = 0; i < tile.rows; ++i)
      add_rows(tile.in(weight).row_range(i, 1), tile.values.from(i), -radial[tile.row + i]);
  };
#pragma omp parallel num_threads(threads)
  {
    product.pack();
    gradients.run({}, fill, amend);
  }
}

}  // namespace mlff::MLFF_ISA
