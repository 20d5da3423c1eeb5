// Compiled once for each instruction set, into the namespace that MLFF_ISA names.
#include "center_weights.h"
#include "loss_forward.h"
#include "loss_gradients.h"
#include "subspace_fuse.h"
#include "top_classes.h"

// A kernel's instance for a call: by the engine of its products, or by the type that it sums in.
#define MLFF_BY_ENGINE(kernel, dtype)                                                       \
  [](const auto& call, int threads) {                                                       \
    with_engine(call.dtype, [&](auto engine) { kernel<decltype(engine)>(call, threads); }); \
  }
#define MLFF_BY_REAL(kernel, dtype)                                             \
  [](const auto& call, int threads) {                                           \
    (call.dtype == Dtype::f64 ? kernel<double> : kernel<float>)(call, threads); \
  }

namespace mlff::MLFF_ISA {

extern const Kernels kernels = {
    MLFF_BY_ENGINE(fusion_forward, dtype),
    MLFF_BY_ENGINE(fusion_backward, dtype),
    MLFF_BY_ENGINE(score_classes, dtype),
    MLFF_BY_REAL(finish_loss, dtype),
    MLFF_BY_ENGINE(loss_forward, score.dtype),
    MLFF_BY_ENGINE(loss_gradients, dtype),
    MLFF_BY_REAL(center_weights_forward, features.dtype),
    MLFF_BY_REAL(center_weights_backward, features.dtype),
    MLFF_BY_ENGINE(top_classes, dtype),
};

}  // namespace mlff::MLFF_ISA
