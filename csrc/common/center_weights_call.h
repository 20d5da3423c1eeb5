// The arguments of center_weights, which Python has checked.
#pragma once

#include "matrix.h"

namespace mlff {

// The weights and their gradient are float32, or float64 if the features are.
struct CenterWeightsInputs {
  Matrix features, center;

  template <class Keywords>
  explicit CenterWeightsInputs(const Keywords& in)
      : features(dense(in.address("features"), in.dtype("features_dtype"), in.integer("rows"),
                       in.integer("d"))),
        center(dense(in.address("center"), in.dtype("center_dtype"), 1, features.cols)) {}
};

struct CenterWeightsForward : CenterWeightsInputs {
  void* weights;

  template <class Keywords>
  explicit CenterWeightsForward(const Keywords& in)
      : CenterWeightsInputs(in), weights(in.address("weights")) {}
};

// Either of the last two gradients may be absent.
struct CenterWeightsBackward : CenterWeightsInputs {
  const void* grad_weights;
  Matrix grad_features, grad_center;

  template <class Keywords>
  explicit CenterWeightsBackward(const Keywords& in)
      : CenterWeightsInputs(in),
        grad_weights(in.address("grad_weights")),
        grad_features(features.like(in.address("grad_features"))),
        grad_center(center.like(in.address("grad_center"))) {}
};

}  // namespace mlff
