// The kernels of one instruction set.
#pragma once

#include "../common/center_weights_call.h"
#include "../common/margin_loss_call.h"
#include "../common/subspace_fuse_call.h"
#include "../common/top_classes_call.h"

namespace mlff {

struct Kernels {
  void (*fusion_forward)(const FusionForward&, int threads);
  void (*fusion_backward)(const FusionBackward&, int threads);
  void (*score_classes)(const ScoreClasses&, int threads);
  void (*finish_loss)(const FinishLoss&, int threads);
  void (*loss_forward)(const LossForward&, int threads);
  void (*loss_gradients)(const LossGradients&, int threads);
  void (*center_weights_forward)(const CenterWeightsForward&, int threads);
  void (*center_weights_backward)(const CenterWeightsBackward&, int threads);
  void (*top_classes)(const TopClasses&, int threads);
};

}  // namespace mlff
