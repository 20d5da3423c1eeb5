// The arguments of subspace_fuse, from the addresses and sizes that Python has checked.
#pragma once

#include <array>

#include "matrix.h"

namespace mlff {

// features [samples, n, d], weight [d, k*f], centers [k, f].
struct FusionShape {
  Index samples, n, d, k, f;
  MLFF_INLINE Index rows() const { return samples * n; }
  MLFF_INLINE Index width() const { return k * f; }
};

struct FusionInputs {
  using Sizes = std::array<Index, 7>;  // the shape, the dtype, and whether weight is column-major

  FusionShape shape;
  Matrix features, weight, centers;

  FusionInputs(const Address* at, const Sizes& sizes)
      : shape{sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]},
        features(dense(at[0], sizes[5], shape.rows(), shape.d)),
        weight(dense(at[1], sizes[5], shape.d, shape.width(), sizes[6])),
        centers(dense(at[2], sizes[5], 1, shape.width())) {}
};

// `projected` may be absent. If instead `features` is, the CPU reads the product from `projected`.
struct FusionForward : FusionInputs {
  using Addresses = std::array<Address, 5>;

  Matrix fused, projected;

  FusionForward(const Addresses& at, const Sizes& sizes)
      : FusionInputs(at.data(), sizes),
        fused(dense(at[3], sizes[5], shape.samples, shape.width())),
        projected(dense(at[4], sizes[5], shape.rows(), shape.width())) {}
};

// Any gradient may be absent. The CPU fills `grad_projected` for callers that multiply it
// themselves.
struct FusionBackward : FusionInputs {
  using Addresses = std::array<Address, 9>;

  Matrix projected, grad_fused, grad_features, grad_weight, grad_centers, grad_projected;

  FusionBackward(const Addresses& at, const Sizes& sizes)
      : FusionInputs(at.data(), sizes),
        projected(dense(at[3], sizes[5], shape.rows(), shape.width())),
        grad_fused(dense(at[4], sizes[5], shape.samples, shape.width())),
        grad_features(features.like(at[5])),
        grad_weight(weight.like(at[6])),
        grad_centers(centers.like(at[7])),
        grad_projected(projected.like(at[8])) {}
};

}  // namespace mlff
