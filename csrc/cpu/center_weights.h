// center_weights, forward and backward. Each feature is read from memory once.
#pragma once

#include "features.h"
#include "team.h"

namespace mlff::MLFF_ISA {

// A value costs about as much as this many multiply-adds of a product.
constexpr Index kValueCost = 32;

// Calls body(row, feature, center) for every row, on so many threads.
template <class Real, class Body>
void for_each_feature(Workspace& workspace, const CenterWeightsInputs& call, int threads,
                      Body body) {
  const Real* center = padded_copy<Real>(workspace, call.center);
  const Index d = call.features.cols;
  in_team(threads, [&] {
    const Range rows = share(call.features.rows, 1, omp_get_num_threads(), omp_get_thread_num());
    with_data<Real>(call.features, [&](auto* features) MLFF_LAMBDA {
      for (Index row = rows.begin; row < rows.end(); ++row) body(row, features + row * d, center);
    });
  });
}

template <class Real>
void center_weights_forward(const CenterWeightsForward& call, int available) {
  const int threads = team_size(available, call.features.rows, call.features.cols, kValueCost);
  Workspace workspace;
  for_each_feature<Real>(
      workspace, call, threads, [&](Index row, auto* feature, const Real* center) MLFF_LAMBDA {
        static_cast<Real*>(call.weights)[row] = measure(feature, center, call.features.cols).dw;
      });
}

template <class Real>
void center_weights_backward(const CenterWeightsBackward& call, int available) {
  const int threads = team_size(available, call.features.rows, call.features.cols, kValueCost);
  Workspace workspace;
  const PerThread<Real> grad_center(workspace, threads, 1, call.features.cols);
  grad_center.fill(threads, 0);
  expect_fresh(call.grad_features);
  for_each_feature<Real>(
      workspace, call, threads, [&](Index row, auto* feature, const Real* center) MLFF_LAMBDA {
        using Stored = std::decay_t<decltype(*feature)>;
        const Index d = call.features.cols;
        differentiate_feature<Real>(feature, center, d, measure(feature, center, d), nullptr,
                                    static_cast<const Real*>(call.grad_weights)[row],
                                    static_cast<Stored*>(call.grad_features.row_range(row, 1).data),
                                    grad_center.mine().data);
      });
  if (call.grad_center) grad_center.write_sum(threads, call.grad_center);
}

}  // namespace mlff::MLFF_ISA
