// subspace_fuse: one launch forward and one backward.
#include "../common/fusion_math.h"
#include "product.cuh"

namespace mlff::cuda {
namespace {

// The most float32 values of the projection that the forward pass holds at once.
#ifndef MLFF_CHUNK_VALUES
#define MLFF_CHUNK_VALUES (1 << 21)
#endif
constexpr Index kCenterParts = 128;

// A warp works on a bundle of subspaces in one row: a group of lanes for each.
struct Bundles {
  int lanes, size;
  Index count;

  explicit Bundles(const FusionShape& shape) : lanes(1) {
    while (lanes < least(shape.f, kWarp)) lanes *= 2;
    size = kWarp / lanes;
    count = ceil_div(shape.k, size);
  }

  // Calls body for each column that this thread has in the bundle.
  template <class Body>
  __device__ __forceinline__ void for_columns(const FusionShape& shape, Index bundle,
                                              Body body) const {
    const int lane = threadIdx.x % kWarp;
    const Index j = bundle * size + lane / lanes, end = least(j + 1, shape.k) * shape.f;
    for (Index col = j * shape.f + lane % lanes; col < end; col += lanes) body(col);
  }
};

struct ForwardPlan {
  FusionForward call;
  Bundles bundles;
  Index chunk_samples;
  Product projection;
};

// Equations 1 and 2 for one sample and bundle, whose levels start at `row` of the partial sums.
template <class T>
__device__ void fuse(const ForwardPlan& plan, Index sample, Index row, Index bundle) {
  const FusionForward& call = plan.call;
  const FusionShape& shape = call.shape;
  const Partials& p = plan.projection.partials;
  for (Index level = threadIdx.x / kWarp; level < shape.n; level += kWarps) {
    float distance = 0;
    plan.bundles.for_columns(shape, bundle, [&](Index col) {
      const float value = p.at(0, row + level, col) = p.sum(row + level, col);
      if (call.projected) element<T>(call.projected, sample * shape.n + level, col) = T(value);
      const float offset = value - float(element<T>(call.centers, 0, col));
      distance += offset * offset;
    });
    const float sw = expf(log_weight(group_sum(distance, plan.bundles.lanes), float(shape.d)));
    plan.bundles.for_columns(shape, bundle, [&](Index col) { p.at(0, row + level, col) *= sw; });
  }
  __syncthreads();  // every level has been weighted
  const Index cols = plan.bundles.size * shape.f, end = least(shape.width(), (bundle + 1) * cols);
  for (Index col = bundle * cols + threadIdx.x; col < end; col += kThreads) {
    float sum = 0;
    for (Index level = 0; level < shape.n; ++level) sum += p.at(0, row + level, col);
    element<T>(call.fused, sample, col) = T(sum);
  }
}

template <class Sums>
__global__ void __launch_bounds__(kThreads, 2) forward_kernel(const ForwardPlan plan) {
  const FusionShape& shape = plan.call.shape;
  auto grid = cooperative_groups::this_grid();
  for (Index first = 0; first < shape.samples; first += plan.chunk_samples) {
    const Index samples = least(plan.chunk_samples, shape.samples - first);
    Product projection = plan.projection;
    projection.left = plan.call.features.row_range(first * shape.n, samples * shape.n);
    if (first) grid.sync();
    for (Index task = blockIdx.x; task < projection.tasks(); task += gridDim.x)
      projection.run<Sums, true>(task);
    grid.sync();
    for (Index task = blockIdx.x; task < samples * plan.bundles.count; task += gridDim.x) {
      const Index sample = task / plan.bundles.count;
      fuse<typename Sums::T>(plan, first + sample, sample * shape.n, task % plan.bundles.count);
    }
  }
}

struct BackwardPlan {
  FusionBackward call;
  Bundles bundles;
  Partials centers;
  Product weight, features;  // all zero if not needed
};

// dP in one bundle, for every centers.count-th row from `part`, and those rows' share of dM.
template <class T>
__device__ void differentiate(const BackwardPlan& plan, Index part, Index bundle) {
  const FusionBackward& call = plan.call;
  const FusionShape& shape = call.shape;
  const float d = shape.d;
  for (Index row = part; row < shape.rows(); row += plan.centers.count) {
    const Index sample = row / shape.n;
    const auto p = [&](Index col) { return float(element<T>(call.projected, row, col)); };
    const auto g = [&](Index col) { return float(element<T>(call.grad_fused, sample, col)); };
    const auto offset = [&](Index col) { return p(col) - float(element<T>(call.centers, 0, col)); };
    float distance = 0, dot = 0;
    plan.bundles.for_columns(shape, bundle, [&](Index col) {
      distance += offset(col) * offset(col);
      dot += g(col) * p(col);
    });
    const float sw = expf(log_weight(group_sum(distance, plan.bundles.lanes), d));
    const float a = pull(sw, group_sum(dot, plan.bundles.lanes), d);
    plan.bundles.for_columns(shape, bundle, [&](Index col) {
      const float away = offset(col);
      element<T>(call.grad_projected, row, col) = T(projection_gradient(sw, g(col), a, away));
      float& sum = plan.centers.at(part, 0, col);
      sum = (row == part ? 0 : sum) + a * away;
    });
  }
}

template <class Sums>
__global__ void __launch_bounds__(kThreads, 2) backward_kernel(const BackwardPlan plan) {
  using T = typename Sums::T;
  auto grid = cooperative_groups::this_grid();
  for (Index task = Index(blockIdx.x) * kWarps + threadIdx.x / kWarp;
       task < plan.centers.count * plan.bundles.count; task += Index(gridDim.x) * kWarps)
    differentiate<T>(plan, task / plan.bundles.count, task % plan.bundles.count);
  grid.sync();

  const Index weight_tasks = plan.weight.tasks();
  for (Index task = blockIdx.x; task < weight_tasks + plan.features.tasks(); task += gridDim.x) {
    if (task < weight_tasks) plan.weight.run<Sums, false>(task);
    else plan.features.run<Sums, true>(task - weight_tasks);
  }
  if (plan.call.grad_centers) plan.centers.store_sums<T>(plan.call.grad_centers);
  if (plan.weight.is_split() || plan.features.is_split()) grid.sync();
  if (plan.weight.is_split()) plan.weight.partials.store_sums<T>(plan.weight.out);
  if (plan.features.is_split()) plan.features.partials.store_sums<T>(plan.features.out);
}

}  // namespace

Index fusion_forward(const FusionForward& call, const Launch& launch, Address memory) {
  const FusionShape& shape = call.shape;
  const Index samples =
      least(shape.samples, most(1, MLFF_CHUNK_VALUES / (shape.n * shape.width())));
  Workspace workspace{memory};
  const ForwardPlan plan{call, Bundles(shape), samples,
                         Product::plan(call.features.row_range(0, samples * shape.n), call.weight,
                                       {}, multiprocessors(launch.device), workspace)};
  const Index tasks = most(plan.projection.tasks(), samples * plan.bundles.count);
  if (memory)
    with_sums(call.fused.dtype, launch.tf32, [&](auto tag) {
      launch_grid(forward_kernel<typename decltype(tag)::type>, plan, tasks, launch);
    });
  return workspace.used;
}

Index fusion_backward(const FusionBackward& call, const Launch& launch, Address memory) {
  const Index rows = call.shape.rows(), width = call.shape.width();
  const Index parts = least(rows, kCenterParts);
  const int processors = multiprocessors(launch.device);
  Workspace workspace{memory};
  BackwardPlan plan{
      call, Bundles(call.shape), {workspace.take<float>(parts * width), parts, 1, width}};
  Matrix& grad_p = plan.call.grad_projected;
  grad_p.data = workspace.take<char>(rows * width * grad_p.item_size());
  if (call.grad_weight)
    plan.weight =
        Product::plan(call.features.transposed(), grad_p, call.grad_weight, processors, workspace);
  if (call.grad_features)
    plan.features =
        Product::plan(grad_p, call.weight.transposed(), call.grad_features, processors, workspace);
  const Index tasks = most(plan.weight.tasks() + plan.features.tasks(),
                           ceil_div(parts * plan.bundles.count, kWarps));
  if (memory)
    with_sums(grad_p.dtype, launch.tf32, [&](auto tag) {
      launch_grid(backward_kernel<typename decltype(tag)::type>, plan, tasks, launch);
    });
  return workspace.used;
}

}  // namespace mlff::cuda
