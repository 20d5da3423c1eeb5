// Features at length 1, their weights dw (equation 4) and the row whose scores are DF (equation 5),
// forward and backward. Each feature is read from memory once.
#pragma once

#include "../common/fusion_math.h"
#include "lengths.h"
#include "team.h"

namespace mlff::MLFF_ISA {

// A value costs about as much as this many multiply-adds of a product.
constexpr Index kRowCost = 32;

// One feature F: its values, |F|^2, and dw, which is meaningless if there is no centre.
template <class Real, class Stored>
struct Feature {
  const Stored* values;
  Real squared_length, dw;

  MLFF_INLINE Feature(const Stored* values, const Real* center, Index d) : values(values) {
    Vec<Real> squares{}, distance{};
    for_each_vector<kLanes<Real>>(d, [&](Index col, Index count) MLFF_LAMBDA {
      const Vec<Real> x = read(values + col, count), offset = x - load(center + col);
      squares += x * x;
      distance += offset * offset;
    });
    squared_length = sum_lanes(squares);
    dw = std::exp(log_weight(sum_lanes(distance), Real(d)));
  }

  MLFF_INLINE Real dot(const Real* other, Index d) const {
    Vec<Real> sum{};
    for_each_vector<kLanes<Real>>(d, [&](Index col, Index count) MLFF_LAMBDA {
      sum += read(values + col, count) * read(other + col, count);
    });
    return sum_lanes(sum);
  }
};

template <class Real>
const Real* center_or_zeros(Workspace& workspace, const Matrix& center) {
  if (center) return padded_copy<Real>(workspace, center);
  const PerThread<Real> zeros(workspace, 1, 1, center.cols);
  zeros.fill(1, 0);
  return zeros.of(0).data;
}

template <class Real, class Stored>
void sample_forward(const RowsForward& call, const Stored* features, const Real* center,
                    Real* out) {
  const Index d = call.features.cols;
  Real* const decision = call.decides() ? out + call.levels * d : nullptr;
  for (Index level = 0; level < call.levels; ++level) {
    const Feature<Real, Stored> feature(features + level * d, center, d);
    if (call.weights_only) {
      out[level] = feature.dw;
      continue;
    }
    const Real inverse = inverse_length(feature.squared_length);
    for_each_vector<kLanes<Real>>(d, [&](Index col, Index count) MLFF_LAMBDA {
      const Vec<Real> unit = read(feature.values + col, count) * inverse;
      write(out + level * d + col, unit, count);
      if (!decision) return;
      const Vec<Real> so_far = level ? read(decision + col, count) : Vec<Real>{};
      write(decision + col, so_far + feature.dw * unit, count);
    });
  }
}

template <class Real, class Stored>
void sample_backward(const RowsBackward& call, const Stored* features, const Real* center,
                     const Real* grad, Stored* grad_features, Real* grad_center) {
  const Index d = call.features.cols;
  const Real* const grad_decision = call.decides() ? grad + call.levels * d : nullptr;
  for (Index level = 0; level < call.levels; ++level) {
    const Feature<Real, Stored> feature(features + level * d, center, d);
    const Real* const grad_unit = call.weights_only ? nullptr : grad + level * d;
    const Real inverse = inverse_length(feature.squared_length);
    const Real grad_dw = grad_decision       ? inverse * feature.dot(grad_decision, d)
                         : call.weights_only ? grad[level]
                                             : 0;
    // Scaling to length 1 takes from a gradient its part along the feature.
    Real radial = 0;
    if (grad_unit && !is_tiny(feature.squared_length))
      radial = (inverse * feature.dot(grad_unit, d) + feature.dw * grad_dw) * inverse;
    const Real a = pull(feature.dw, grad_dw, Real(d));
    for_each_vector<kLanes<Real>>(d, [&](Index col, Index count) MLFF_LAMBDA {
      const Vec<Real> x = read(feature.values + col, count), offset = x - load(center + col);
      store(grad_center + col, load(grad_center + col) + a * offset);
      if (!grad_features) return;
      Vec<Real> g = grad_unit ? read(grad_unit + col, count) - radial * x : Vec<Real>{};
      if (grad_decision) g += feature.dw * read(grad_decision + col, count);
      write(grad_features + level * d + col, projection_gradient(inverse, g, a, offset), count);
    });
  }
}

// The team calls body(sample's features, sample's part of the result) for every sample.
template <class Real, class Body>
void for_each_sample(const RowsInputs& call, Body body) {
  const Range samples = Crew::team().my_share(call.samples);
  with_data<Real>(call.features, [&](auto* features) MLFF_LAMBDA {
    for (Index sample = samples.begin; sample < samples.end(); ++sample)
      body(features + sample * call.levels * call.features.cols,
           reinterpret_cast<Real*>(call.result.at(sample * call.rows_each(), 0)));
  });
}

template <class Real>
void rows_forward(const RowsForward& call, int available) {
  const int threads = team_size(available, call.features.rows, call.features.cols, kRowCost);
  Workspace workspace;
  const Real* center = center_or_zeros<Real>(workspace, call.center);
#pragma omp parallel num_threads(threads)
  {
    fault_in(call.result);
    for_each_sample<Real>(
        call, [&](auto* features, Real* out) { sample_forward(call, features, center, out); });
  }
}

template <class Real>
void rows_backward(const RowsBackward& call, int available) {
  const Index d = call.features.cols;
  const int threads = team_size(available, call.features.rows, d, kRowCost);
  Workspace workspace;
  const Real* center = center_or_zeros<Real>(workspace, call.center);
  const PerThread<Real> grad_center(workspace, threads, 1, d);
  grad_center.fill(threads, 0);
#pragma omp parallel num_threads(threads)
  {
    fault_in(call.grad_features);
    Real* const sum = grad_center.mine().data;
    for_each_sample<Real>(call, [&](auto* features, const Real* grad) {
      using Pointer = decltype(features);
      const Index place = features - static_cast<Pointer>(call.features.data);
      Pointer out =
          call.grad_features ? static_cast<Pointer>(call.grad_features.data) + place : nullptr;
      sample_backward(call, features, center, grad, out, sum);
    });
  }
  if (call.grad_center) grad_center.write_sum(threads, call.grad_center);
}

}  // namespace mlff::MLFF_ISA
