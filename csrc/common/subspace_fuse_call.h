// The arguments of subspace_fuse, which Python has checked.
#pragma once

#include "matrix.h"

namespace mlff {

// features [samples, n, d], weight [d, k*f], centers [k, f].
struct FusionShape {
  Index samples, n, d, k, f;
  MLFF_INLINE Index rows() const { return samples * n; }
  MLFF_INLINE Index width() const { return k * f; }
};

// Products, the projection and the result are in `dtype`. A gradient has its input's dtype.
struct FusionInputs {
  FusionShape shape;
  Dtype dtype;
  Matrix features, weight, centers, projected;

  template <class Keywords>
  explicit FusionInputs(const Keywords& in)
      : shape{in.integer("samples"), in.integer("n"), in.integer("d"), in.integer("k"),
              in.integer("f")},
        dtype(in.dtype("dtype")),
        features(dense(in.address("features"), in.dtype("features_dtype"), shape.rows(), shape.d)),
        weight(dense(in.address("weight"), in.dtype("weight_dtype"), shape.d, shape.width(),
                     in.integer("column_major"))),
        centers(dense(in.address("centers"), in.dtype("centers_dtype"), 1, shape.width())),
        projected(dense(in.address("projected"), dtype, shape.rows(), shape.width())) {}
};

// `projected` may be absent. If instead `features` is, the CPU reads the product from `projected`.
struct FusionForward : FusionInputs {
  Matrix fused;

  template <class Keywords>
  explicit FusionForward(const Keywords& in)
      : FusionInputs(in), fused(dense(in.address("fused"), dtype, shape.samples, shape.width())) {}
};

// Any gradient may be absent. On the CPU, `grad_features` may be the memory of `projected`, and
// `grad_projected` is filled for callers that multiply it themselves.
struct FusionBackward : FusionInputs {
  Matrix grad_fused, grad_features, grad_weight, grad_centers, grad_projected;

  template <class Keywords>
  explicit FusionBackward(const Keywords& in)
      : FusionInputs(in),
        grad_fused(dense(in.address("grad_fused"), dtype, shape.samples, shape.width())),
        grad_features(features.like(in.address("grad_features"))),
        grad_weight(weight.like(in.address("grad_weight"))),
        grad_centers(centers.like(in.address("grad_centers"))),
        grad_projected(projected.like(in.address("grad_projected"))) {}
};

}  // namespace mlff
