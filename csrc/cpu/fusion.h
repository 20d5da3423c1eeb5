// subspace_fuse, forward and backward.
#pragma once

#include "product_gradients.h"
#include "subspaces.h"

namespace mlff::MLFF_ISA {

template <class E>
void fusion_forward(const FusionForward& call, int available) {
  using Real = typename E::Real;
  const FusionShape& shape = call.shape;
  const Index n = shape.n, width = shape.width();
  const int threads = team_size(available, shape.rows(), shape.d, width);
  // A small batch is split by columns, so that each thread reads only its part of the weight.
  const bool by_columns = call.features && shape.rows() <= kBlockRows;
  const Index block_samples = least(shape.samples, most(1, kBlockRows / n));
  const Index blocks = round_up(ceil_div(shape.samples, block_samples), threads);
  const Index scratch_rows = block_samples * n + Subspaces<Real>::kGroup;

  Workspace workspace;
  const Subspaces<Real> subspaces(workspace, shape, call.centers);
  const Product<E> projection(workspace, threads, call.weight, call.features && !by_columns ? 1 : 0,
                              most(kBlockRows, n));
  const PerThread<Real> projected(workspace, by_columns ? 1 : threads, scratch_rows, width);
  const PerThread<Real> fused(workspace, threads, block_samples, width);
  const PerThread<Real> sw(workspace, threads, 1, scratch_rows * subspaces.bundle());

#pragma omp parallel num_threads(threads)
  {
    fault_in(call.fused);
    if (call.features) fault_in(call.projected);
    projection.pack();
    if (by_columns) {
      const Output all{projected.of(0).view(shape.rows(), width)};
      projection.multiply(Crew::team(), call.features, all, {}, kNothing,
                          [&](const Tile<Real>& tile) {
                            if (call.projected) write_rows(tile.in(call.projected), tile.values);
                          });
#pragma omp barrier
    }
#pragma omp for schedule(static) nowait
    for (Index block = 0; block < blocks; ++block) {
      const Range samples = share(shape.samples, 1, blocks, block);
      if (!samples.size) continue;
      const Index row = samples.begin * n, rows = samples.size * n;
      const Rows<Real> p = by_columns ? projected.of(0).from(row) : projected.mine();
      if (!call.features) {
        read_rows(call.projected.row_range(row, rows), p);
      } else if (!by_columns) {
        const Output copy{call.projected ? call.projected.row_range(row, rows) : Matrix{}};
        projection.multiply_block(call.features.row_range(row, rows), p, copy,
                                  rows_ahead(call.features, row + rows, rows), kNothing);
      }
      subspaces.fuse(p, samples.size, sw.mine().data, fused.mine());
      write_rows(call.fused.row_range(samples.begin, samples.size), fused.mine());
    }
  }
}

template <class E>
void fusion_backward(const FusionBackward& call, int available) {
  using Real = typename E::Real;
  constexpr Index group = Subspaces<Real>::kGroup;
  const FusionShape& shape = call.shape;
  const int threads = team_size(available, 2 * shape.rows(), shape.d, shape.width());

  Workspace workspace;
  const Subspaces<Real> subspaces(workspace, shape, call.centers);
  const ProductGradients<E> gradients(workspace, threads, call.features, call.weight,
                                      call.grad_features, call.grad_weight);
  const PerThread<Real> projected(workspace, threads, group, shape.width());
  const PerThread<Real> grad(workspace, threads, group, shape.width());
  const PerThread<Real> grad_centers(workspace, threads, 1, shape.width());
  grad_centers.fill(threads, 0);

  const auto fill = [&](Range block, Rows<Real> grad_projected) {
    for (Index done = 0; done < block.size; done += group) {
      const Index row = block.begin + done, rows = least(group, block.size - done);
      read_rows(call.projected.row_range(row, rows), projected.mine());
      for (Index i = 0; i < rows; ++i)
        read_rows(call.grad_fused.row_range((row + i) / shape.n, 1), grad.mine().from(i));
      subspaces.differentiate(projected.mine(), grad.mine(), rows, grad_projected.from(done),
                              grad_centers.mine().data);
    }
    if (call.grad_projected)
      write_rows(call.grad_projected.row_range(block.begin, block.size), grad_projected);
  };
#pragma omp parallel num_threads(threads)
  gradients.run(call.projected, fill, kNothing);

  if (call.grad_centers) grad_centers.write_sum(threads, call.grad_centers);
}

}  // namespace mlff::MLFF_ISA
