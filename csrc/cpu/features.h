// One feature F: its length, its weight dw (equation 4), and their gradients.
#pragma once

#include "../common/fusion_math.h"
#include "lengths.h"

namespace mlff::MLFF_ISA {

template <class Real>
struct Measures {
  Real inverse, dw;  // 1 / |F|; and 1 if there is no centre
  bool tiny;
};

// `center` is padded with zeros to a whole vector, or is null.
template <class Real, class Stored>
MLFF_INLINE Measures<Real> measure(const Stored* feature, const Real* center, Index d) {
  Vec<Real> squares{}, distance{};
  for_each_vector<kLanes<Real>>(d, [&](Index col, Index count) MLFF_LAMBDA {
    const Vec<Real> x = read(feature + col, count);
    squares += x * x;
    if (!center) return;
    const Vec<Real> offset = x - load(center + col);
    distance += offset * offset;
  });
  const Real squared_length = sum_lanes(squares);
  const Real dw = center ? std::exp(log_weight(sum_lanes(distance), Real(d))) : 1;
  return {inverse_length(squared_length), dw, is_tiny(squared_length)};
}

// From the gradients of F / |F| and of dw: writes F's, and adds to the centre's scratch row.
// `grad_unit` and `grad_feature` may be absent.
template <class Real, class Stored>
MLFF_INLINE void differentiate_feature(const Stored* feature, const Real* center, Index d,
                                       const Measures<Real> measures, const Real* grad_unit,
                                       Real grad_dw, Stored* grad_feature, Real* grad_center) {
  using V = Vec<Real>;
  // Scaling to length 1 takes from a gradient its part along the feature.
  V along{};
  if (grad_unit && !measures.tiny)
    for_each_vector<kLanes<Real>>(d, [&](Index col, Index count) MLFF_LAMBDA {
      along += read(feature + col, count) * read(grad_unit + col, count);
    });
  const Real inverse = measures.inverse, radial = sum_lanes(along) * inverse * inverse;
  const Real a = pull(measures.dw, grad_dw, Real(d));
  for_each_vector<kLanes<Real>>(d, [&](Index col, Index count) MLFF_LAMBDA {
    const V x = read(feature + col, count);
    V grad = grad_unit ? (read(grad_unit + col, count) - radial * x) * inverse : V{};
    if (center) {
      const V pulled = a * (x - load(center + col));
      store(grad_center + col, load(grad_center + col) + pulled);
      grad -= pulled;
    }
    if (grad_feature) write(grad_feature + col, grad, count);
  });
}

}  // namespace mlff::MLFF_ISA
