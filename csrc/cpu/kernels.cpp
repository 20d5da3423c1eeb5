// Compiled once for each instruction set, into the namespace that MLFF_ISA names.
#include "cross_entropy.h"
#include "fusion.h"
#include "margin.h"
#include "ranking.h"
#include "rows.h"

namespace mlff::MLFF_ISA {

extern const Kernels kernels = {
    [](const FusionForward& call, int threads) {
      with_engine(call.fused.dtype,
                  [&](auto engine) { fusion_forward<decltype(engine)>(call, threads); });
    },
    [](const FusionBackward& call, int threads) {
      with_engine(call.projected.dtype,
                  [&](auto engine) { fusion_backward<decltype(engine)>(call, threads); });
    },
    [](const ScoreForward& call, int threads) {
      with_engine(call.product_dtype,
                  [&](auto engine) { scores_forward<decltype(engine)>(call, threads); });
    },
    [](const ScoreBackward& call, int threads) {
      with_engine(call.product_dtype,
                  [&](auto engine) { scores_backward<decltype(engine)>(call, threads); });
    },
    [](const RowsForward& call, int threads) {
      (call.result.dtype == Dtype::f64 ? rows_forward<double> : rows_forward<float>)(call, threads);
    },
    [](const RowsBackward& call, int threads) {
      (call.result.dtype == Dtype::f64 ? rows_backward<double> : rows_backward<float>)(call,
                                                                                       threads);
    },
    [](const CrossEntropy& call, int) {
      (call.target.dtype == Dtype::f64 ? cross_entropy<double> : cross_entropy<float>)(call);
    },
    [](const Ranking& call, int threads) {
      with_engine(call.product_dtype,
                  [&](auto engine) { top_classes<decltype(engine)>(call, threads); });
    },
};

}  // namespace mlff::MLFF_ISA
