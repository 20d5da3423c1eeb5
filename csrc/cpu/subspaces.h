// Equations 1 and 2, and their gradients, on projections that are still in cache.
//
// A subspace of any width is walked in whole vectors. Lanes past its end are masked out of sums;
// what is stored to them, the next subspace overwrites.
#pragma once

#include "../common/fusion_math.h"
#include "team.h"

namespace mlff::MLFF_ISA {

template <class Real>
class Subspaces {
  using V = Vec<Real>;
  static constexpr int kWidth = kLanes<Real>;

 public:
  // Rows are weighted a vector's worth at a time, so scratch must be readable up to a multiple.
  static constexpr int kGroup = kWidth;

  Subspaces(Workspace& workspace, const FusionShape& shape, const Matrix& centers)
      : n_(shape.n),
        k_(shape.k),
        f_(shape.f),
        d_(shape.d),
        centers_(padded_copy<Real>(workspace, centers)) {}

  // fused [samples, k*f] from projected [samples*n, k*f]. `sw` is scratch for a value per row.
  void fuse(const Rows<Real> projected, Index samples, Real* sw, const Rows<Real> fused) const {
    const Index n = n_, f = f_;
    for (Index first = 0; first < k_ * f; first += f) {
      for (Index row = 0; row < samples * n; row += kGroup)
        store(sw + row, weights(projected.from(row), first));
      for (Index col = first; col < first + f; col += kWidth) {
        const Real *p = projected.data + col, *weight = sw;
        for (Index sample = 0; sample < samples; ++sample) {
          V sum{};
          for (Index level = 0; level < n; ++level, p += projected.step) sum += *weight++ * load(p);
          store(fused[sample] + col, sum);
        }
      }
    }
  }

  // dP for up to kGroup rows, given each one's P and g. Adds to grad_centers [k, f].
  void differentiate(const Rows<Real> projected, const Rows<Real> grad, Index rows,
                     const Rows<Real> grad_projected, const Rows<Real> grad_centers) const {
    const Index f = f_;
    for (Index j = 0; j < k_; ++j) {
      const Index first = j * f;
      const V dots = sum_over_subspace(first, [&](int row, Index col) MLFF_LAMBDA {
        return std::pair(load(projected[row] + col), load(grad[row] + col));
      });
      const V weight = weights(projected, first);
      Real sw[kGroup], a[kGroup];
      store(sw, weight);
      store(a, pull(weight, dots, d_));
      for (Index col = first; col < first + f; col += kWidth) {
        const V center = load(centers_ + col);
        V grad_center{};
        for (Index row = 0; row < rows; ++row) {
          const V offset = load(projected[row] + col) - center;
          grad_center += a[row] * offset;
          store(grad_projected[row] + col,
                projection_gradient(sw[row], load(grad[row] + col), a[row], offset));
        }
        Real* total = grad_centers[j] + (col - first);
        store(total, load(total) + grad_center);
      }
    }
  }

 private:
  // For each of kGroup rows, the sum over one subspace of the product of factors(row, col).
  template <class Factors>
  MLFF_INLINE V sum_over_subspace(Index first, Factors factors) const {
    V sums[kGroup] = {};
    for_each_vector<kWidth>(f_, [&](Index col, Index count) MLFF_LAMBDA {
      const auto inside = first_lanes<Real>(count);
      MLFF_UNROLL
      for (int row = 0; row < kGroup; ++row) {
        const auto [x, y] = factors(row, first + col);
        sums[row] += count == kWidth ? x * y : keep(inside, x * y);
      }
    });
    return sum_each(sums);
  }

  // sw of kGroup rows, in the subspace that starts at column `first`.
  MLFF_INLINE V weights(const Rows<Real> projected, Index first) const {
    const V distance = sum_over_subspace(first, [&](int row, Index col) MLFF_LAMBDA {
      const V offset = load(projected[row] + col) - load(centers_ + col);
      return std::pair(offset, offset);
    });
    return exp(log_weight(distance, d_));
  }

  Index n_, k_, f_;
  Real d_;
  const Real* centers_;
};

}  // namespace mlff::MLFF_ISA
