// Equations 1 and 2, and their gradients, on projections that are still in cache.
//
// The columns are walked a bundle at a time: one subspace of any width, in whole vectors, or as
// many narrow ones as share a vector. Lanes past a bundle's end are masked out of sums; what is
// stored to them, the next bundle overwrites.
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
        f_(shape.f),
        width_(shape.width()),
        d_(shape.d),
        centers_(padded_copy<Real>(workspace, centers)) {
    while (2 * bundle_ * f_ <= kWidth) bundle_ *= 2;
    for (int lane = 0, slot = kWidth / bundle_; lane < kWidth; ++lane) {
      owners_[lane] = least(lane / f_, bundle_ - 1);
      slots_[lane] = lane / slot * least(f_, slot) + lane % slot;
      filled_[lane] = lane % slot < f_ ? -1 : 0;
    }
  }

  // The values of scratch that `fuse` needs for each row.
  Index bundle() const { return bundle_; }

  // fused [samples, k*f] from projected [samples*n, k*f].
  void fuse(Rows<Real> projected, Index samples, Real* scratch, Rows<Real> fused) const {
    with_bundle([&](auto size) { fuse<size>(projected, samples, scratch, fused); });
  }

  // dP for up to kGroup rows, given each one's P and a pointer to its g. Adds to grad_centers
  // [k*f].
  void differentiate(Rows<Real> projected, const Real* const* grad, Index rows,
                     Rows<Real> grad_projected, Real* grad_centers) const {
    with_bundle([&](auto size) {
      differentiate<size>(projected, grad, rows, grad_projected, grad_centers);
    });
  }

 private:
  // A value for each of kGroup rows and each subspace of a bundle, row after row.
  template <int Bundle>
  using Values = std::array<V, Bundle>;

  template <int Bundle = 1, class Body>
  MLFF_INLINE void with_bundle(Body body) const {
    if (bundle_ == Bundle) return body(std::integral_constant<int, Bundle>{});
    if constexpr (Bundle < kWidth) with_bundle<2 * Bundle>(body);
  }

  template <int Bundle>
  void fuse(const Rows<Real> projected, Index samples, Real* sw, const Rows<Real> fused) const {
    const Index n = n_, span = Bundle * f_;
    const Mask<V> owners = owners_;
    for (Index first = 0; first < width_; first += span) {
      for (Index row = 0; row < samples * n; row += kGroup)
        store(sw + row * Bundle, weights<Bundle>(projected.from(row), first));
      for (Index col = first; col < first + span; col += kWidth) {
        const Real *p = projected.data + col, *weight = sw;
        for (Index sample = 0; sample < samples; ++sample) {
          V sum{};
          for (Index level = 0; level < n; ++level, p += projected.step, weight += Bundle)
            sum += spread<Bundle>(weight, owners) * load(p);
          store(fused[sample] + col, sum);
        }
      }
    }
  }

  template <int Bundle>
  void differentiate(const Rows<Real> projected, const Real* const* grad, Index rows,
                     const Rows<Real> grad_projected, Real* grad_centers) const {
    const Index span = Bundle * f_;
    const Mask<V> owners = owners_;
    Real sw[kGroup * Bundle + kWidth] = {}, a[kGroup * Bundle + kWidth] = {};
    for (Index first = 0; first < width_; first += span) {
      const auto dots = sum_over_subspaces<Bundle>(first, [&](int row, Index col) MLFF_LAMBDA {
        return std::pair(load(projected[row] + col), load(grad[row] + col));
      });
      const auto weight = weights<Bundle>(projected, first);
      MLFF_UNROLL
      for (int i = 0; i < Bundle; ++i) {
        store(sw + i * kWidth, weight[i]);
        store(a + i * kWidth, pull(weight[i], dots[i], d_));
      }
      for (Index col = first; col < first + span; col += kWidth) {
        const V center = load(centers_ + col);
        V grad_center{};
        for (Index row = 0; row < rows; ++row) {
          const V offset = load(projected[row] + col) - center;
          const V row_a = spread<Bundle>(a + row * Bundle, owners);
          const V row_sw = spread<Bundle>(sw + row * Bundle, owners);
          grad_center += row_a * offset;
          store(grad_projected[row] + col,
                projection_gradient(row_sw, load(grad[row] + col), row_a, offset));
        }
        const auto inside = first_lanes<Real>(first + span - col);
        store(grad_centers + col, load(grad_centers + col) + keep(inside, grad_center));
      }
    }
  }

  // One row's value for each subspace of a bundle, in all of that subspace's lanes.
  template <int Bundle>
  static MLFF_INLINE V spread(const Real* values, Mask<V> owners) {
    if constexpr (Bundle == 1) return splat(*values);
    else return permute(load(values), owners);
  }

  // The sums of the product of factors(row, col) in the bundle that starts at column `first`.
  template <int Bundle, class Factors>
  MLFF_INLINE Values<Bundle> sum_over_subspaces(Index first, Factors factors) const {
    V sums[kGroup] = {};
    if constexpr (Bundle == 1) {
      for_each_vector<kWidth>(f_, [&](Index col, Index count) MLFF_LAMBDA {
        const auto inside = first_lanes<Real>(count);
        MLFF_UNROLL
        for (int row = 0; row < kGroup; ++row) {
          const auto [x, y] = factors(row, first + col);
          sums[row] += count == kWidth ? x * y : keep(inside, x * y);
        }
      });
    } else {
      const bool ragged = Bundle * f_ < kWidth;
      MLFF_UNROLL
      for (int row = 0; row < kGroup; ++row) {
        const auto [x, y] = factors(row, first);
        sums[row] = ragged ? keep(filled_, permute(x * y, slots_)) : x * y;
      }
    }
    return sum_parts<Bundle>(sums);
  }

  template <int Bundle>
  MLFF_INLINE Values<Bundle> weights(const Rows<Real> projected, Index first) const {
    auto values = sum_over_subspaces<Bundle>(first, [&](int row, Index col) MLFF_LAMBDA {
      const V offset = load(projected[row] + col) - load(centers_ + col);
      return std::pair(offset, offset);
    });
    MLFF_UNROLL
    for (V& value : values) value = exp(log_weight(value, d_));
    return values;
  }

  Index n_, f_, width_, bundle_ = 1;
  Real d_;
  const Real* centers_;
  // `owners_` has each lane's subspace. `slots_` moves each subspace to the start of its equal part
  // of the vector, and `filled_` marks the lanes that it then fills.
  Mask<V> owners_, slots_, filled_;
};

}  // namespace mlff::MLFF_ISA
