// subspace_fuse for at most kFewRows rows, such as one photo's levels.
#pragma once

#include "few_rows.h"
#include "subspaces.h"

namespace mlff::MLFF_ISA {

template <class Real>
void few_rows_forward(const FusionForward& call, int available) {
  const FusionShape& shape = call.shape;
  const Index rows = shape.rows(), d = shape.d, width = shape.width();
  const int threads = team_size(available, rows, d, width);
  Workspace workspace;
  const Subspaces<Real> subspaces(workspace, shape, call.centers);
  const Index reach = rows + Subspaces<Real>::kGroup;
  const Rows<Real> features = take_rows<Real>(workspace, rows, d);
  const Rows<Real> fused = take_rows<Real>(workspace, shape.samples, width);
  // Each thread takes a run of the weight's memory: some of the sum's terms, or some columns.
  const bool by_terms = call.weight.col_step == 1;
  const int parts = by_terms ? least(threads, d) : threads;
  const PerThread<Real> projected(workspace, by_terms ? parts : 1, reach, width);
  read_rows(call.features, features);
  const auto project = [&](int part) {
    const Range terms = by_terms ? share(d, 1, parts, part) : Range{0, d};
    const Range cols = by_terms ? Range{0, width} : share(width, kLanes<Real>, parts, part);
    multiply_few_rows(features.from(0, terms.begin), rows,
                      call.weight.block(terms.begin, cols.begin, terms.size, cols.size),
                      projected.of(by_terms ? part : 0).from(0, cols.begin));
  };
  in_team(threads, [&] { share_out(parts, project); });
  for (int part = 1; by_terms && part < parts; ++part)
    add_rows(projected.of(part).view(rows, width), projected.of(0));
  if (call.projected) write_rows(call.projected, projected.of(0));
  subspaces.fuse(projected.of(0), shape.samples, workspace.take<Real>(reach * subspaces.bundle()),
                 fused);
  write_rows(call.fused, fused);
}

template <class Real>
void few_rows_backward(const FusionBackward& call, int available) {
  constexpr Index group = Subspaces<Real>::kGroup;
  const FusionShape& shape = call.shape;
  const Index rows = shape.rows(), d = shape.d, width = shape.width();
  const int threads = team_size(available, 2 * rows, d, width);
  Workspace workspace;
  const Subspaces<Real> subspaces(workspace, shape, call.centers);
  const auto take = [&](Index count, Index cols) {
    return take_rows<Real>(workspace, count, cols);
  };
  const Rows<Real> features = take(rows, d), grad_features = take(rows, d);
  const Rows<Real> projected = take(rows + group, width), grad_projected = take(rows, width);
  const Rows<Real> grad = take(shape.samples, width), grad_centers = take(1, width);
  read_rows(call.features, features);
  read_rows(call.projected, projected);
  read_rows(call.grad_fused, grad);
  fill_rows<Real>(grad_centers, 1, 0);
  for (Index first = 0; first < rows; first += group) {
    const Real* grads[group];
    for (Index i = 0; i < group; ++i) grads[i] = grad[least(first + i, rows - 1) / shape.n];
    subspaces.differentiate(projected.from(first), grads, least(group, rows - first),
                            grad_projected.from(first), grad_centers.data);
  }
  if (call.grad_centers) write_rows(call.grad_centers, grad_centers);

  const bool flipped = call.grad_weight.col_step != 1;
  const Matrix grad_weight = flipped ? call.grad_weight.transposed() : call.grad_weight;
  expect_fresh(grad_weight);
  const auto differentiate = [&](int part) {
    if (const Range cols = share(d, kLanes<Real>, threads, part); call.grad_features)
      multiply_few_rows(grad_projected, rows,
                        call.weight.row_range(cols.begin, cols.size).transposed(),
                        grad_features.from(0, cols.begin));
    if (const Range mine = share(grad_weight.rows, 1, threads, part); grad_weight)
      outer_few_rows((flipped ? grad_projected : features).from(0, mine.begin),
                     flipped ? features : grad_projected, rows,
                     grad_weight.row_range(mine.begin, mine.size));
  };
  in_team(threads, [&] { share_out(threads, differentiate); });
  if (call.grad_features) write_rows(call.grad_features, grad_features);
}

}  // namespace mlff::MLFF_ISA
