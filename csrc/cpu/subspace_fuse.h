// subspace_fuse, forward and backward.
#pragma once

#include "partial_sums.h"
#include "product_gradients.h"
#include "subspace_fuse_few_rows.h"

namespace mlff::MLFF_ISA {

// Each thread packs a weight of up to so many bytes for itself. Fetching another core's part would
// take longer.
constexpr Index kSmallWeight = 400 << 10;

template <class E>
void fusion_forward(const FusionForward& call, int available) {
  using Real = typename E::Real;
  const FusionShape& shape = call.shape;
  if (call.features && shape.rows() <= kFewRows) return few_rows_forward<Real>(call, available);
  const Index n = shape.n, width = shape.width();
  const int threads = team_size(available, shape.rows(), shape.d, width);
  // A small batch is split by columns, so that each thread reads only its part of the weight.
  const bool by_columns = call.features && shape.rows() <= least(kBlockRows, shape.d / 6);
  const Index block_samples = least(shape.samples, most(1, kBlockRows / n));
  const Index blocks = round_up(ceil_div(shape.samples, block_samples), threads);
  const Index scratch_rows = block_samples * n + Subspaces<Real>::kGroup;

  Workspace workspace;
  const Subspaces<Real> subspaces(workspace, shape, call.centers);
  const bool packed = call.features && !by_columns && (blocks > threads || n > kBlockRows);
  const bool shared = packed && call.weight.bytes() > kSmallWeight;
  const auto weights = make_each(shared ? 1 : threads,
                                 [&](int) { return Panels<E>(workspace, call.weight, packed); });
  const auto products = make_each(threads, [&](int) {
    return Product<E>(workspace, weights[0], call.features.dtype == E::kNative);
  });
  const PerThread<Real> projected(workspace, by_columns ? 1 : threads, scratch_rows, width);
  const PerThread<Real> fused(workspace, threads, block_samples, width);
  const PerThread<Real> sw(workspace, threads, 1, scratch_rows * subspaces.bundle());
  expect_fresh(call.fused);
  if (call.features) expect_fresh(call.projected);

  const auto project = [&](Range samples, Rows<Real> p) {
    const Range rows{samples.begin * n, samples.size * n};
    const int thread = omp_get_thread_num();
    Lookahead lookahead;
    lookahead.add_rows(call.features, rows.end(), rows.size);
    lookahead.add_rows(call.projected, rows.begin, rows.size);
    lookahead.add_rows(call.fused, samples.begin, samples.size);
    for (Index done = 0; done < rows.size; done += kBlockRows) {
      const Index count = least(kBlockRows, rows.size - done);
      products[thread].multiply(call.features.row_range(rows.begin + done, count),
                                weights[shared ? 0 : thread],
                                {p.from(done).view(count, width), true}, lookahead, kNothing);
    }
  };

  in_team(threads, [&] {
    if (shared) weights[0].pack_as_team();
    else weights[omp_get_thread_num()].pack();
    if (by_columns) {
      share_out(threads, [&](Index part) {
        const Range cols = share(width, kLanes<Real>, threads, part);
        Lookahead nothing;
        products[part].multiply(
            call.features, weights[0].block({0, shape.d}, cols),
            {projected.of(0).from(0, cols.begin).view(shape.rows(), cols.size), true}, nothing,
            kNothing);
      });
      wait_for_team();
    }
    share_out(blocks, [&](Index block) {
      const Range samples = share(shape.samples, 1, blocks, block);
      if (!samples.size) return;
      const Matrix kept = call.projected.row_range(samples.begin * n, samples.size * n);
      const Rows<Real> p = by_columns ? projected.of(0).from(samples.begin * n) : projected.mine();
      if (!call.features) read_rows(kept, p);
      else if (!by_columns) project(samples, p);
      if (call.features && kept) write_rows(kept, p);
      subspaces.fuse(p, samples.size, sw.mine().data, fused.mine());
      write_rows(call.fused.row_range(samples.begin, samples.size), fused.mine());
    });
  });
}

// Some rows in the compute type, from which `reach` rows and a vector can be read: where they lie
// if that is so, and otherwise in scratch.
template <class Real>
MLFF_INLINE Rows<Real> readable(const Matrix& m, Range rows, Index reach, Rows<Real> scratch) {
  if (m.dtype == kDtype<Real> && (m.rows - rows.begin - reach) * m.cols >= kLanes<Real>)
    return {reinterpret_cast<Real*>(m.at(rows.begin, 0)), m.row_step};
  read_rows(m.row_range(rows.begin, rows.size), scratch);
  return scratch;
}

// Each job takes a run of rows, and sums a dW of its own. With few rows that would cost more than
// it saves: jobs then share the rows, find the same dP, and each take a run of the d columns.
template <class E>
void fusion_backward(const FusionBackward& call, int available) {
  using Real = typename E::Real;
  constexpr Index group = Subspaces<Real>::kGroup;
  const FusionShape& shape = call.shape;
  if (!call.grad_projected && shape.rows() <= kFewRows)
    return few_rows_backward<Real>(call, available);
  const Index rows = shape.rows(), n = shape.n, d = shape.d, width = shape.width();
  const int threads = team_size(available, 2 * rows, d, width);
  const Index row_parts = std::clamp<Index>(
      rows / most(kBlockRows / 4, d / (call.weight.bytes() > kSmallWeight ? 2 : 5)), 1, threads);
  const Index col_parts = call.grad_features || call.grad_weight
                              ? least(threads / row_parts, ceil_div(d, kPanelCols<E>))
                              : 1;
  const auto rows_of = [&](Index job) { return share(rows, 1, row_parts, job / col_parts); };

  Workspace workspace;
  const Subspaces<Real> subspaces(workspace, shape, call.centers);
  const Index count = row_parts * col_parts;
  const bool packed = call.grad_features && ceil_div(rows, row_parts) > kBlockRows;
  const bool shared = packed && row_parts > 1 && call.weight.bytes() > kSmallWeight;
  const auto cols_of = [&](Index job) {
    return share(d, shared ? kPanelCols<E> : kLanes<Real>, col_parts, job % col_parts);
  };
  const Panels<E> whole(workspace, call.weight.transposed(), shared);
  const auto transposed = make_each(count, [&](Index job) {
    const Range cols = cols_of(job);
    return shared ? whole.block({0, width}, cols)
                  : Panels<E>(workspace, call.weight.row_range(cols.begin, cols.size).transposed(),
                              packed);
  });
  const bool flipped = call.grad_weight.col_step != 1;
  const bool written_once = row_parts == 1 && rows <= ProductGradients<E>::kChunkRows;
  const PartialSums<Real> grad_weight(workspace,
                                      flipped ? call.grad_weight.transposed() : call.grad_weight,
                                      row_parts, written_once || call.weight.dtype == kDtype<Real>);
  const auto jobs = make_each(count, [&](Index job) {
    const Range mine = rows_of(job), cols = cols_of(job);
    const Output sums = grad_weight.part(job / col_parts);
    return ProductGradients<E>(
        workspace, call.features.block(mine.begin, cols.begin, mine.size, cols.size),
        transposed[job], Output{call.grad_features}.block(mine, cols),
        flipped ? sums.block({0, width}, cols) : sums.row_range(cols), flipped);
  });
  const PerThread<Real> p(workspace, threads, group, width), grad(workspace, threads, group, width);
  // Jobs that share rows find the same dM. The first one's counts.
  const PerThread<Real> grad_centers(workspace, count, 1, width);
  grad_centers.fill(count, 0);
  expect_fresh(call.grad_features);
  expect_fresh(call.grad_weight);

  // One job's dF must not replace a projection that another still has to read.
  const bool copied = col_parts > 1 && call.projected.data == call.grad_features.data;
  const Matrix projected =
      copied ? call.projected.like(workspace.take<char>(call.projected.bytes())) : call.projected;
  if (copied) std::memcpy(projected.data, call.projected.data, projected.bytes());

  in_team(threads, [&] {
    whole.pack_as_team();
    share_out(count, [&](Index job) {
      if (!shared) transposed[job].pack();
      Real* const grad_center = grad_centers.of(job % col_parts * row_parts + job / col_parts).data;
      const Matrix own_rows =
          projected.row_range(0, rows_of(job).end());  // later ones may be changing
      const auto fill = [&](Range block, Rows<Real> grad_projected, Lookahead& lookahead) {
        block.begin += rows_of(job).begin;
        for (Index done = 0; done < block.size; done += group) {
          const Index row = block.begin + done, size = least(group, block.size - done);
          const Index first = row / n, samples = (row + size - 1) / n + 1 - first;
          const Rows<Real> g = readable(call.grad_fused, {first, samples}, samples, grad.mine());
          const Real* grads[group];
          for (Index i = 0, sample = 0, level = row % n; i < group; ++i) {
            grads[i] = g[least(sample, samples - 1)];
            if (++level == n) level = 0, ++sample;
          }
          subspaces.differentiate(readable(own_rows, {row, size}, group, p.mine()), grads, size,
                                  grad_projected.from(done), grad_center);
        }
        if (call.grad_projected)
          write_rows(call.grad_projected.row_range(block.begin, block.size), grad_projected);
        lookahead.add_rows(projected, block.end(), kBlockRows);
        lookahead.add_rows(call.grad_fused, block.end() / n, kBlockRows / n + 1);
      };
      jobs[job].run(fill, kNothing);
    });
    wait_for_team();
    grad_weight.finish();
  });
  if (call.grad_centers) grad_centers.write_sum(row_parts, call.grad_centers);
}

}  // namespace mlff::MLFF_ISA
