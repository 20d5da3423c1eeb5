// Equation 1 and its gradient. Each function takes scalars or SIMD vectors.
#pragma once

#include "basics.h"

namespace mlff {

// log sw, from the squared distance between a projection P and its centre M.
template <class V, class Real>
MLFF_INLINE V log_weight(V distance, Real d) {
  return distance * (Real(-1) / d);
}

// a = (2/d) * sw * (g . P): how hard the loss pulls M towards P. dM is the sum of a * (P - M).
template <class V, class Real>
MLFF_INLINE V pull(V sw, V grad_dot_projection, Real d) {
  return sw * grad_dot_projection * (Real(2) / d);
}

// dP = sw * g - a * (P - M).
template <class V, class Factor>
MLFF_INLINE V projection_gradient(Factor sw, V grad, Factor a, V offset) {
  return sw * grad - a * offset;
}

}  // namespace mlff
